//! Finding and reading source files.

use std::fs::{self, File};
use std::path::Path;
use std::rc::Rc;

use retake_symbols::{SourceFile, SourceMap, Sources};
use tempfile::TempDir;

use crate::fixture::Fixture;

fn file(path: &Path) -> SourceFile {
    SourceFile { path: path.to_owned(), name: String::new(), md5: None }
}

#[test]
fn text_is_made_fit_to_show() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("odd.c");
    fs::write(&path, b"\xef\xbb\xbfone\r\n\n\t\xff\x1b[2J\nlast").unwrap();
    let text = Sources::new(Rc::default()).text(&file(&path)).unwrap();
    assert_eq!(text.lines, ["one", "", "\t\u{fffd}\u{fffd}[2J", "last"]);
}

#[test]
fn the_map_matches_whole_components() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.c"), "text").unwrap();
    let rules =
        vec![("/old/pro".into(), "/none".into()), ("/old/pro/".into(), folder.path().into())];
    let sources = Sources::new(Rc::new(SourceMap { rules }));
    assert_eq!(sources.text(&file("/old/pro/a.c".as_ref())).unwrap().lines, ["text"]);
    assert_eq!(sources.text(&file("/old/pro/gone/../a.c".as_ref())).unwrap().lines, ["text"]);
    let error = sources.text(&file("/old/proa.c".as_ref())).unwrap_err();
    assert!(error.contains("not found") && error.contains("--source-map"), "{error}");
}

#[test]
fn pipes_and_huge_files_are_refused() {
    let folder = TempDir::new().unwrap();
    let (pipe, huge) = (folder.path().join("pipe.c"), folder.path().join("huge.c"));
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    File::create(&huge).unwrap().set_len(65 << 20).unwrap();
    let sources = Sources::new(Rc::default());
    assert!(sources.text(&file(&pipe)).unwrap_err().contains("not a regular file"));
    assert!(sources.text(&file(&huge)).unwrap_err().contains("64 MiB"));
}

#[test]
fn a_changed_source_is_warned_of_once() {
    let fixture = Fixture::build("calls.c", "clang -gdwarf-5");
    let path = fixture.path("calls.c");
    let plain = fs::read_to_string(&path).unwrap();
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    fs::write(&path, &windows).unwrap();
    fixture.run("clang -gdwarf-5 calls.c -o program");
    let file = fixture.open().source_files("calls.c").remove(0);
    let (unix, edited) = (windows.replace('\r', ""), windows.replace('1', "2"));
    for (text, count) in [(windows, 0), (unix, 0), (edited, 1)] {
        fs::write(&path, text).unwrap();
        let sources = Sources::new(Rc::default());
        assert!(sources.text(&file).is_ok() && sources.text(&file).is_ok());
        assert_eq!(sources.take_warnings().len(), count);
    }
}

#[test]
fn rusts_library_is_in_the_toolchain_or_the_remedy_says_how_to_get_it() {
    let fixture = Fixture::build("shapes.rs", "rustc -g");
    let file = fixture.open().source_files("core/src/hint.rs").remove(0);
    let sysroot = fixture.run("rustc --print sysroot");
    let expected = Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library/core/src/hint.rs");
    match Sources::new(Rc::default()).text(&file) {
        Ok(text) => assert_eq!(text.path, expected),
        Err(error) => assert!(!expected.exists() && error.contains("rust-src"), "{error}"),
    }
}
