//! Finding and reading source files.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use retake_symbols::{SourceFile, SourceMap, Sources};
use tempfile::TempDir;

use crate::fixture::{Fixture, run_again};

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
    let sources = Sources::new(Rc::new(SourceMap::new(rules)));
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
fn rusts_library() {
    const IS_SET_UP: &str = "RETAKE_FIXTURE";
    if std::env::var_os(IS_SET_UP).is_some() {
        let sources = Sources::new(Rc::default());
        let text = |commit| sources.text(&file(format!("/rustc/{commit}/library/a.rs").as_ref()));
        assert_eq!(text("default").unwrap().lines, ["default"]);
        assert_eq!(text("other").unwrap().lines, ["other"]);
        return assert!(text("absent").unwrap_err().contains("rust-src"));
    }
    let home = TempDir::new().unwrap();
    // A shell writes these: a script that this process had open could be busy in another's fork.
    let make_toolchains = r#"for top in default toolchains/other; do
        name=${top#*/} library=$top/lib/rustlib/src/rust/library
        mkdir -p $top/bin $library
        echo $name >$library/a.rs
        printf '#!/bin/sh\ncase $1 in -vV) echo commit-hash: %s;; *) echo "%s";; esac' \
            $name "$PWD/$top" >$top/bin/rustc
        chmod +x $top/bin/rustc
    done"#;
    let made = Command::new("sh").args(["-ec", make_toolchains]).current_dir(&home).status();
    assert!(made.unwrap().success());
    let path = home.path().join("default/bin");
    let variables =
        [(IS_SET_UP, "1".as_ref()), ("PATH", path.as_ref()), ("RUSTUP_HOME", home.path().as_ref())];
    run_again("sources::rusts_library", &variables);
}
