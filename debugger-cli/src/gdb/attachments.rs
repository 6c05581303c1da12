//! Lays a trace's attachments out where gdb looks for debug files and sources.
//!
//! gdb runs the scripts in any file under its `debug-file-directory`, so that is left alone. It
//! also looks in the sysroot, and beside each program.

use super::files::Sysroot;
use retake_debugger::source::symbols::Role;
use retake_trace_format::{Attachment, Trace};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{self, Component, Path, PathBuf};
use std::{fs, io};

/// The most components in the name of a `.dwo` file that gdb will find.
const MAX_NAME_DEPTH: usize = 12;

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Whether gdb must look beside the program that was at `path`, and so not follow a link to it.
pub fn has_debug_files(trace: &Trace, path: &[u8]) -> bool {
    trace.attachments().iter().any(|it| it.owner == path && it.kind != Role::Source.name())
}

/// Links the sources under `sources`, and gives the commands that make gdb read them. `rules` are
/// the user's, which come first. What cannot be linked is something that gdb does without.
pub fn lay_out(
    trace: &Trace,
    sysroot: &Sysroot,
    sources: &Path,
    rules: &[(PathBuf, PathBuf)],
) -> String {
    let (mut tops, mut has_sources) = (BTreeSet::new(), false);
    for attachment in trace.attachments() {
        let (path, owner) = (as_path(&attachment.path), as_path(&attachment.owner));
        let link = |root: &Path, name: &Path| _ = link(trace, attachment, root, name);
        let beside = owner.with_file_name(path.file_name().unwrap_or_default());
        match Role::named(&attachment.kind) {
            Some(Role::Separate | Role::Supplementary) => {
                link(&sysroot.0, &by_build_id(&attachment.key));
                link(&sysroot.0, &beside);
            }
            Some(Role::Package) => link(&sysroot.0, &beside),
            Some(Role::Split) => {
                // gdb tries the unit's relative name, which is some tail of the path.
                let Some(program) = sysroot.path_of(&attachment.owner) else { continue };
                let folders = path.ancestors().skip(1).take(MAX_NAME_DEPTH);
                for tail in folders.filter_map(|folder| path.strip_prefix(folder).ok()) {
                    link(&program.with_file_name(""), tail);
                }
            }
            Some(Role::Source) => {
                link(sources, path);
                has_sources = true;
                tops.extend(top_folder(path));
            }
            None => {}
        }
    }
    tops.retain(|top| rules.iter().all(|(old, _)| old != top));
    let quoted = super::launch::quoted;
    let substitute = |top: &PathBuf| {
        let copy = sources.join(top.strip_prefix("/").unwrap_or(top));
        format!("set substitute-path {} {}\n", quoted(top), quoted(&copy))
    };
    let search = has_sources.then(|| format!("set directories {}\n", sources.display()));
    tops.iter().map(substitute).chain(search).collect()
}

fn by_build_id(id: &[u8]) -> PathBuf {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let (first, rest) = id.split_at(id.len().min(1));
    format!("usr/lib/debug/.build-id/{}/{}.debug", hex(first), hex(rest)).into()
}

/// gdb rewrites the folder of a compilation, which is not known here, so a rule covers as much as
/// it can without hiding the system's headers. `None` for a name that could pass for a command.
fn top_folder(path: &Path) -> Option<PathBuf> {
    let depth = if path.starts_with("/usr") { 3 } else { 2 };
    let top: PathBuf = path.components().take(depth).collect();
    let is_tame = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_-+.".contains(byte);
    (top.is_absolute() && top.as_os_str().as_bytes().iter().all(is_tame)).then_some(top)
}

/// Never leaves `root`: a `..` stops there, and every link under it is to a regular file.
fn link(trace: &Trace, attachment: &Attachment, root: &Path, name: &Path) -> io::Result<()> {
    let mut inside = PathBuf::new();
    for component in name.components() {
        match component {
            Component::Normal(part) => inside.push(part),
            Component::ParentDir => {
                // gdb will go through the folder that this leaves.
                fs::create_dir_all(root.join(&inside))?;
                inside.pop();
            }
            _ => {}
        }
    }
    fs::create_dir_all(root.join(inside.parent().ok_or(io::ErrorKind::InvalidInput)?))?;
    symlink(path::absolute(trace.attachment_path(attachment))?, root.join(inside))
}
