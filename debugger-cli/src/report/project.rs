//! Tells the user's own files from those of libraries, and names them as the checkout does.

use super::model::Location;
use crate::text;
use retake_debugger::source::symbols::{Line, SourceFile, Sources};
use retake_debugger::source::{LIBRARY_FOLDERS, is_of_system};
use retake_recorder::checkout::ROOT_LABEL;
use retake_trace_format::Trace;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const SOURCE_WIDTH: usize = 200;

pub struct Project {
    /// The checkout, or for want of one the working folder.
    pub root: PathBuf,
    working_folder: PathBuf,
}

pub fn label<'a>(trace: &'a Trace, key: &str) -> Option<&'a str> {
    trace.header().labels.iter().find(|(it, _)| it == key).map(|(_, value)| value.as_str())
}

impl Project {
    pub fn of(trace: &Trace) -> Self {
        let working_folder = PathBuf::from(OsStr::from_bytes(&trace.header().working_folder));
        // Without git, GitHub's checkout is an unpacked archive.
        let workspace = std::env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
        let workspace = workspace.filter(|it| it.is_absolute() && working_folder.starts_with(it));
        let root = label(trace, ROOT_LABEL).map(PathBuf::from).or(workspace);
        Self { root: root.unwrap_or_else(|| working_folder.clone()), working_folder }
    }

    pub fn may_be_own(&self, line: &Line) -> bool {
        let path = line.file.plain_path();
        let mut folders = path.strip_prefix(&self.root).unwrap_or(&path).iter();
        !is_of_system(line) && !folders.any(|it| LIBRARY_FOLDERS.iter().any(|name| it == *name))
    }

    pub fn locate(&self, line: &Line, sources: &Sources) -> Location {
        let path = line.file.plain_path();
        let within = path.strip_prefix(&self.root).ok();
        let source = sources.text(&line.file).ok().and_then(|source| {
            let text = source.lines.get((line.number as usize).checked_sub(1)?)?;
            Some(text::shortened(text.trim(), SOURCE_WIDTH))
        });
        Location {
            file: within.unwrap_or(&path).to_string_lossy().into(),
            line: line.number,
            in_checkout: within.is_some(),
            source,
        }
    }

    /// A line that the output names. Output can name any file, so none outside the project is read.
    pub fn locate_named(&self, name: &str, number: u32, sources: &Sources) -> Option<Location> {
        let folders = self.working_folder.ancestors().take_while(|it| it.starts_with(&self.root));
        let line_in = |folder: &Path| {
            let file = SourceFile { path: folder.join(name), name: name.into(), md5: None };
            Line { file: Rc::new(file), number, column: 0 }
        };
        let lines = folders.map(line_in);
        let lines = lines.filter(|it| it.file.plain_path().starts_with(&self.root));
        let is_withheld = |line: &Line| sources.find(&line.file).is_err_and(|it| it.is_withheld);
        // Where the checkout is gone, no file can bear a name out.
        let is_borne_out = |line: &Line, location: &Location| {
            location.source.is_some() || !self.root.is_dir() || is_withheld(line)
        };
        let located =
            |line: Line| Some(self.locate(&line, sources)).filter(|it| is_borne_out(&line, it));
        lines.filter(|it| self.may_be_own(it)).find_map(located)
    }
}
