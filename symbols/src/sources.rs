//! Finds and reads source files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::{env, fs};

use md5::{Digest, Md5};

use crate::bytes::open_regular;
use crate::companions::{Copies, Role};
use crate::dwarf::SourceFile;
use crate::text::{Warnings, as_path, printable, shown};

const SIZE_LIMIT: u64 = 64 << 20;
const SOURCE_EXTENSIONS: &str = "adb ads asm bash c c++ cc cjs cmake cpp cppm cs cu cuh cxx d def erl \
    ex exs f f03 f08 f90 f95 go h h++ hh hpp hs hxx inc inl ipp ixx java jl js jsx kt l ll lua m mjs ml \
    mm nim pas php pl pm pxd pxi py pyx r rb rs s scala sh swift tcc tpp ts tsx y yy zig";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Where the folders of a program that was built elsewhere are now.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    /// Old and new prefixes, which match by whole components.
    pub rules: Vec<(PathBuf, PathBuf)>,
    /// These come before whatever is at a recorded path.
    pub copies: Copies,
}

impl SourceMap {
    pub fn new(rules: Vec<(PathBuf, PathBuf)>) -> Self {
        Self { rules, copies: Copies::default() }
    }

    /// What each rule that applies makes of `path`, and then the path itself.
    pub fn candidates(&self, path: &Path) -> Vec<PathBuf> {
        let mapped = self.rules.iter().filter_map(|(old, new)| {
            let rest = path.strip_prefix(old).ok()?;
            Some(new.components().chain(rest.components()).collect())
        });
        mapped.chain([path.to_owned()]).collect()
    }
}

#[derive(Debug)]
pub struct SourceText {
    /// Where it was found.
    pub path: PathBuf,
    /// With no line ends, and no control characters but tabs.
    pub lines: Vec<String>,
}

pub struct FoundSource {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// It does not have the hash that the compiler noted.
    pub has_changed: bool,
}

/// Why a source was not read.
#[derive(Debug)]
pub struct Unread {
    /// A cause and a remedy.
    pub message: String,
    /// It is there, but may be any file that a stranger wants to see.
    pub is_withheld: bool,
}

pub struct Sources {
    map: Rc<SourceMap>,
    texts: RefCell<HashMap<PathBuf, Result<Rc<SourceText>, String>>>,
    /// The root of Rust's sources, by the compiler's commit.
    toolchains: RefCell<HashMap<String, Option<PathBuf>>>,
    warnings: Warnings,
}

impl Sources {
    pub fn new(map: Rc<SourceMap>) -> Self {
        let (texts, toolchains, warnings) = Default::default();
        Self { map, texts, toolchains, warnings }
    }

    /// The error gives a cause and a remedy.
    pub fn text(&self, file: &SourceFile) -> Result<Rc<SourceText>, String> {
        let mut texts = self.texts.borrow_mut();
        texts.entry(file.path.clone()).or_insert_with(|| self.load(file).map(Rc::new)).clone()
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    fn load(&self, file: &SourceFile) -> Result<SourceText, String> {
        let FoundSource { mut path, bytes, has_changed } =
            self.find(file).map_err(|it| it.message)?;
        if self.copy_of(file).as_ref() == Some(&path) {
            path.clone_from(&file.path);
        }
        if has_changed {
            let message = format!(
                "{} differs from the source that was compiled, so lines may be off; \
                 check out that version, or use --source-map OLD=NEW",
                shown(&path)
            );
            self.warnings.add(&shown(&path), message);
        }
        Ok(SourceText { lines: lines_of(&bytes), path })
    }

    fn copy_of(&self, file: &SourceFile) -> Option<PathBuf> {
        self.map.copies.find(Role::Source, file.path.as_os_str().as_bytes())
    }

    /// A stranger's trace can name any file on this machine. So one is shown only if it looks like
    /// source code, came with the trace, or was named by the user.
    fn may_show(&self, file: &SourceFile, path: &Path) -> bool {
        is_named_as_source(path)
            || self.copy_of(file).is_some_and(|copy| copy == path)
            || self.map.rules.iter().any(|(_, new)| new == path)
    }

    /// Reads the file anew.
    pub fn find(&self, file: &SourceFile) -> Result<FoundSource, Unread> {
        let mut paths = self.map.candidates(&file.path);
        // After what the user's rules give, and before the recorded path.
        paths.splice(paths.len() - 1..paths.len() - 1, self.copy_of(file));
        paths.extend(self.map.candidates(&file.plain_path()));
        let in_library = rust_library_path(&file.path);
        let in_toolchain = std::iter::once_with(|| {
            let (commit, rest) = in_library?;
            let mut toolchains = self.toolchains.borrow_mut();
            let root = toolchains.entry(commit.to_owned()).or_insert_with(|| rust_sources(commit));
            Some(root.as_ref()?.join(rest))
        });
        let (mut changed, mut failure, mut withheld) = (None, None, None);
        for path in paths.into_iter().chain(in_toolchain.flatten()) {
            let may_show = self.may_show(file, &path);
            if !may_show {
                withheld = withheld.or_else(|| path.is_file().then(|| path.clone()));
                // Whoever gives the right hash has the contents already.
                if file.md5.is_none() {
                    continue;
                }
            }
            match read(&path) {
                Ok(bytes) if file.md5.is_none_or(|md5| has_hash(&bytes, md5)) => {
                    return Ok(FoundSource { path, bytes, has_changed: false });
                }
                _ if !may_show => {}
                Ok(bytes) => _ = changed.get_or_insert((path, bytes)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => _ = failure.get_or_insert((path, error)),
            }
        }
        if let Some((path, bytes)) = changed {
            return Ok(FoundSource { path, bytes, has_changed: true });
        }
        let remedy = match in_library {
            Some(_) => "run `rustup component add rust-src` for the toolchain that built it",
            None => "if it is elsewhere, use --source-map OLD=NEW",
        };
        let message = match (&withheld, failure) {
            (Some(path), _) => format!(
                "{1} is not named as source code is, so it was not read; \
                 if it is, use --source-map {0}={1}",
                shown(&file.path),
                shown(path)
            ),
            (_, Some((path, error))) => format!("cannot read {}: {error}; {remedy}", shown(&path)),
            _ => format!("{} was not found; {remedy}", shown(&file.path)),
        };
        Err(Unread { message, is_withheld: withheld.is_some() })
    }
}

/// Judged by the real file, since a link can have any name. C++'s own headers have no extension.
fn is_named_as_source(path: &Path) -> bool {
    let real = path.canonicalize().unwrap_or_default();
    match real.extension() {
        Some(extension) => {
            SOURCE_EXTENSIONS.split(' ').any(|it| extension.eq_ignore_ascii_case(it))
        }
        None => real.iter().any(|folder| folder == "include"),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, size) = open_regular(path, SIZE_LIMIT)?;
    let mut bytes = Vec::new();
    // Files in /proc claim to be empty, and some of them never end.
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Compilers hash a file as it is on disk, but a checkout or an editor may have changed only its
/// line ends, or its byte-order mark.
fn has_hash(bytes: &[u8], md5: [u8; 16]) -> bool {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let was_saved_with = |mark: &[u8], end: &[u8]| {
        let lines: Vec<_> =
            text.split_inclusive(|&byte| byte == b'\n').map(without_line_end).collect();
        let unended = Md5::new_with_prefix(mark).chain_update(lines.join(end));
        [unended.clone(), unended.chain_update(end)].into_iter().any(|it| it.finalize()[..] == md5)
    };
    let marks = [&b""[..], BYTE_ORDER_MARK];
    Md5::digest(bytes)[..] == md5
        || marks.iter().any(|mark| was_saved_with(mark, b"\n") || was_saved_with(mark, b"\r\n"))
}

fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn lines_of(bytes: &[u8]) -> Vec<String> {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| printable(without_line_end(line))).collect()
}

/// Splits `/rustc/COMMIT/library/...` after the commit.
fn rust_library_path(path: &Path) -> Option<(&str, &Path)> {
    let mut components = path.strip_prefix("/rustc").ok()?.components();
    Some((components.next()?.as_os_str().to_str()?, components.as_path()))
}

/// Looks in the default toolchain, and then in rustup's others.
fn rust_sources(commit: &str) -> Option<PathBuf> {
    let ask = |compiler: &Path, option: &str| {
        // In another folder, a stranger's rust-toolchain.toml could choose what runs.
        let mut command = Command::new(compiler);
        command.arg(option).current_dir("/").env("RUSTUP_AUTO_INSTALL", "0").stdin(Stdio::null());
        command.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
    };
    let default = ask(Path::new("rustc"), "--print=sysroot");
    let default = default.map(|path| as_path(path.trim_ascii_end()).to_owned());
    let rustup = env::var_os("RUSTUP_HOME").map(PathBuf::from);
    let rustup = rustup.or_else(|| Some(env::home_dir()?.join(".rustup")));
    let others = rustup.and_then(|home| fs::read_dir(home.join("toolchains")).ok());
    let others = others.into_iter().flatten().flatten().map(|entry| entry.path());
    default.into_iter().chain(others).find_map(|toolchain| {
        let sources = Some(toolchain.join("lib/rustlib/src/rust")).filter(|it| it.is_dir())?;
        let version = String::from_utf8(ask(&toolchain.join("bin/rustc"), "-vV")?).ok()?;
        let mut commits = version.lines().filter_map(|line| line.strip_prefix("commit-hash: "));
        (commits.next() == Some(commit)).then_some(sources)
    })
}
