//! Gives gdb the recorded executable and libraries, and no other file.

use super::server::{Refusal, Reply, Server, malformed};
use super::wire::{MAX_PACKET, numbers, unhex};
use retake_debugger::{Debugger, Error, Image};
use retake_trace_format::Trace;
use retake_trace_format::index::File;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

const MAX_OPEN_FILES: usize = 512;
const NO_SUCH_FILE: &str = "F-1,2";
const BAD_DESCRIPTOR: &str = "F-1,9";

/// The mapped files by their paths, and the loader by the name that the executable has for it.
fn named_files(debugger: &mut Debugger) -> Result<Vec<(Vec<u8>, File)>, Error> {
    let alias = debugger.executable()?.and_then(|it| it.interpreter().map(Vec::from));
    let loader = alias.zip(debugger.loader()?.map(|it| it.file));
    let named = |image: Image| (image.file.path.clone(), image.file);
    Ok(debugger.images()?.into_iter().map(named).chain(loader).collect())
}

/// A folder in which gdb finds each recorded file under its recorded path.
pub struct Sysroot(pub PathBuf);

impl Sysroot {
    /// `None` for a path that does not lead to something within the folder.
    pub fn path_of(&self, recorded: &[u8]) -> Option<PathBuf> {
        let relative = Path::new(OsStr::from_bytes(recorded)).strip_prefix("/").ok()?;
        let is_plain = relative.components().all(|it| matches!(it, Component::Normal(_)));
        (is_plain && relative.file_name().is_some()).then(|| self.0.join(relative))
    }

    /// Links to what is mapped now. A file that cannot be linked is one for which gdb has no symbols.
    pub fn update(
        &self,
        debugger: &mut Debugger,
        linked: &mut Vec<(Vec<u8>, File)>,
    ) -> Result<(), Error> {
        for (name, file) in named_files(debugger)? {
            if !linked.iter().any(|(old_name, old)| (old_name, old.hash) == (&name, file.hash)) {
                let _ = self.link(debugger.trace(), &name, &file);
                linked.retain(|(old_name, _)| *old_name != name);
                linked.push((name, file));
            }
        }
        Ok(())
    }

    fn link(&self, trace: &Trace, name: &[u8], file: &File) -> io::Result<()> {
        let link = self.path_of(name).ok_or(io::ErrorKind::InvalidInput)?;
        // Beside the original, gdb also finds separate debug files and pretty-printers.
        // Its real path is used, as one through `/proc/self` would mean another file to gdb.
        let original = Path::new(OsStr::from_bytes(&file.path)).canonicalize().ok();
        let target = match original.filter(|it| crate::store::is_same_file(it, file)) {
            Some(original) => original,
            None => std::path::absolute(trace.snapshot_path(file))?,
        };
        fs::create_dir_all(link.parent().unwrap_or(&self.0))?;
        let _ = fs::remove_file(&link);
        if super::attachments::has_debug_files(trace, &file.path) {
            let snapshot = trace.snapshot_path(file);
            return fs::hard_link(&snapshot, &link).or_else(|_| fs::copy(snapshot, link).map(drop));
        }
        symlink(target, link)
    }
}

impl Server<'_, '_> {
    /// A `vFile:` packet.
    pub(super) fn file_operation(&mut self, request: &str) -> Result<Reply, Refusal> {
        let (operation, arguments) = request.split_once(':').ok_or_else(malformed)?;
        let answer =
            |count: usize, data: &[u8]| [format!("F{count:x};").as_bytes(), data].concat().into();
        let open = |fd: u64| self.open_files.get(fd as usize)?.as_ref();
        Ok(match operation {
            "setfs" => "F0".into(),
            "open" => {
                let name = arguments.split(',').next().and_then(unhex).ok_or_else(malformed)?;
                let mapped = named_files(self.debugger)?.into_iter().find(|(it, _)| *it == name);
                let fd = self
                    .open_files
                    .iter()
                    .position(Option::is_none)
                    .unwrap_or(self.open_files.len());
                let Some((_, file)) = mapped.filter(|_| fd < MAX_OPEN_FILES) else {
                    return Ok(NO_SUCH_FILE.into());
                };
                self.open_files.resize_with(self.open_files.len().max(fd + 1), || None);
                self.open_files[fd] =
                    Some(self.debugger.trace().open_file(file.id).map_err(Error::from)?);
                format!("F{fd:x}").into()
            }
            "close" => {
                let [fd] = numbers(arguments).ok_or_else(malformed)?;
                let closed = self.open_files.get_mut(fd as usize).and_then(Option::take);
                closed.map_or(BAD_DESCRIPTOR, |_| "F0").into()
            }
            "pread" => {
                let [fd, count, offset] = numbers(arguments).ok_or_else(malformed)?;
                // Escaping can double it.
                let mut data = vec![0; (count as usize).min(MAX_PACKET / 2 - 16)];
                match open(fd).and_then(|file| file.read_at(&mut data, offset).ok()) {
                    Some(length) => answer(length, &data[..length]),
                    None => BAD_DESCRIPTOR.into(),
                }
            }
            "fstat" => {
                let [fd] = numbers(arguments).ok_or_else(malformed)?;
                let Some(metadata) = open(fd).and_then(|file| file.metadata().ok()) else {
                    return Ok(BAD_DESCRIPTOR.into());
                };
                let mut stat = [0; 64];
                stat[8..12].copy_from_slice(&0o100_444_u32.to_be_bytes());
                stat[28..36].copy_from_slice(&metadata.len().to_be_bytes());
                answer(stat.len(), &stat)
            }
            "readlink" => NO_SUCH_FILE.into(),
            _ => "".into(),
        })
    }
}
