//! Chooses the debug files and sources that go into a packed trace.
//!
//! The trace may be a stranger's, and its debug information can name any local file. So a debug
//! file must have the id that the program gives for it, a source must look like one, and the user
//! is told of every file that is taken.

use crate::{messages, text};
use retake_debugger::source::symbols::{Companion, Module, Role, SourceFile, SourceMap, Sources};
use retake_debugger::source::with_attachments;
use retake_trace_format::index::Hash;
use retake_trace_format::{Attachment, Trace};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Headers and libraries that come with a system or a toolchain. `/usr/src` is not among them,
/// since containers build there.
const SYSTEM_FOLDERS: [&str; 7] = [
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/share",
    "/usr/local/go",
    "/rustc",
    "/rust/deps",
];
/// How many of the files that are left out for one reason are named.
const NAMED_OMISSIONS: usize = 5;

/// An attachment, and where its contents are now.
pub struct Gathered {
    pub attachment: Attachment,
    pub found: PathBuf,
}

#[derive(Default)]
pub struct Gathering {
    pub files: Vec<Gathered>,
    known: HashSet<(String, Vec<u8>)>,
    /// The files of this machine that were taken: whether they are sources, folder, and name.
    added: BTreeMap<bool, BTreeMap<PathBuf, BTreeSet<String>>>,
    /// By reason.
    omitted: BTreeMap<&'static str, BTreeSet<String>>,
    warnings: BTreeSet<String>,
}

impl Gathering {
    /// What the trace has attached already stays.
    pub fn of(trace: &Trace, map: &SourceMap, with_sources: bool) -> Self {
        let mut gathering = Self::default();
        for attachment in trace.attachments() {
            gathering.known.insert((attachment.kind.clone(), attachment.key.clone()));
            let found = trace.attachment_path(attachment);
            gathering.files.push(Gathered { attachment: attachment.clone(), found });
        }
        let map = Rc::new(with_attachments(map, trace));
        let sources = Sources::new(Rc::clone(&map));
        let mut seen = HashSet::new();
        for file in trace.files().iter().filter(|it| it.offset == 0 && seen.insert(it.hash)) {
            let path = Path::new(OsStr::from_bytes(&file.path));
            let snapshot = trace.open_file(file.id).ok();
            let Some(module) = snapshot.and_then(|it| Module::open(it, path, &map).ok()) else {
                continue;
            };
            for companion in module.companions() {
                if gathering.is_new(companion.role, &companion.key) {
                    gathering.add(companion, &file.path);
                }
            }
            // A program that prints its own backtrace maps the system's debug files.
            let is_systems = module.has_system_debug_file() || path.starts_with("/usr/lib/debug");
            if with_sources && !is_systems {
                let mut named = Vec::from_iter(module.source_files());
                named.sort_by(|a, b| (&a.path, b.md5).cmp(&(&b.path, a.md5)));
                named.iter().for_each(|it| gathering.add_source(&sources, it, &file.path));
            }
            gathering.warnings.extend(module.take_warnings());
        }
        gathering
    }

    fn is_new(&mut self, role: Role, key: &[u8]) -> bool {
        self.known.insert((role.name().into(), key.into()))
    }

    fn add_source(&mut self, sources: &Sources, file: &SourceFile, owner: &[u8]) {
        let (key, plain) = (file.path.as_os_str().as_bytes(), file.plain_path());
        // Compilers write such as `<built-in>` or `main.rs/@/unit` for what has no file.
        let is_no_file = key.ends_with(b">") || plain.iter().any(|part| part == "@");
        let is_systems = SYSTEM_FOLDERS.iter().any(|folder| plain.starts_with(folder));
        if is_no_file || is_systems || !self.is_new(Role::Source, key) {
            return;
        }
        match sources.find(file) {
            Err(why) if why.is_withheld => self.omit("not named as source code is", &plain),
            Err(_) => self.omit("not found (--source-map OLD=NEW says where they are)", &plain),
            Ok(found) if found.has_changed => self.omit("changed since the build", &found.path),
            Ok(found) => {
                let (role, named) = (Role::Source, file.path.clone());
                self.add(Companion { role, key: key.into(), named, found: found.path }, owner);
            }
        }
    }

    fn add(&mut self, companion: Companion, owner: &[u8]) {
        let Companion { role, key, named, found } = companion;
        // The user is told of the file itself, and not of a link to it.
        let Ok((found, (hash, length))) =
            found.canonicalize().and_then(|real| Ok((real, digest(&found)?)))
        else {
            return self.omit("unreadable", &found);
        };
        let folders = self.added.entry(role == Role::Source).or_default();
        let names = folders.entry(found.with_file_name("")).or_default();
        names.insert(text::escaped(found.file_name().unwrap_or_default().as_bytes()));
        let (kind, path) = (role.name().into(), named.as_os_str().as_bytes().into());
        let attachment = Attachment { kind, key, path, owner: owner.into(), hash, length };
        self.files.push(Gathered { attachment, found });
    }

    fn omit(&mut self, reason: &'static str, path: &Path) {
        self.omitted.entry(reason).or_default().insert(text::escaped(path.as_os_str().as_bytes()));
    }

    /// Names every file of this machine that was taken.
    pub fn tell(&self) {
        self.warnings.iter().for_each(messages::warning);
        for (are_sources, folders) in &self.added {
            let what = if *are_sources { "sources" } else { "debug files" };
            let line = |(folder, names): (&PathBuf, &BTreeSet<String>)| {
                let (folder, count) = (text::escaped(folder.as_os_str().as_bytes()), names.len());
                let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
                if count == 1 {
                    format!("\n{folder}{names}")
                } else {
                    format!("\n{folder}{{{names}}}")
                }
            };
            let lines: String = folders.iter().map(line).collect();
            messages::note(format_args!("added these {what}:{lines}"));
        }
        for (reason, paths) in &self.omitted {
            let mut lines = Vec::from_iter(paths.iter().take(NAMED_OMISSIONS).cloned());
            if paths.len() > lines.len() {
                lines.push(format!("and {} more", paths.len() - lines.len()));
            }
            messages::note(format_args!("left out as {reason}:\n{}", lines.join("\n")));
        }
    }
}

fn digest(path: &Path) -> io::Result<(Hash, u64)> {
    let mut hasher = blake3::Hasher::new();
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    hasher.update_reader(io::Read::take(file, length))?;
    Ok((Hash(hasher.finalize().into()), hasher.count()))
}
