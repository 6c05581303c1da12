//! Where a hunt's traces are while it runs, and where those go that it keeps.

use super::run::{Answer, Run};
use crate::record::arguments::Cli;
use crate::record::naming::NewFolders;
use crate::record::{self, naming, store_limit};
use crate::{messages, store};
use anyhow::{Context, Result, bail};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub struct Shelf<'a> {
    cli: &'a Cli,
    /// The trace's path, or with `--runs` the folder of the traces.
    destination: PathBuf,
    /// On the same file system, and the folders made for it. It is `None` once the hunt is over.
    scratch: Option<(TempDir, NewFolders)>,
}

impl<'a> Shelf<'a> {
    pub fn new(cli: &'a Cli) -> Result<Self> {
        let destination = match (cli.runs, &cli.output) {
            (Some(_), None) => store::folder()?,
            _ => naming::path_of_trace(cli)?,
        };
        let (shown, exists) = (destination.display(), destination.symlink_metadata().is_ok());
        let folder = match cli.runs {
            Some(_) => {
                naming::check_folder_for_traces(&destination, "--runs")?;
                &destination
            }
            None if exists && !naming::is_chosen_by_us(cli) => {
                bail!("{shown} already exists; remove it, or choose another path with -o")
            }
            None => destination.parent().unwrap_or(&destination),
        };
        let new_folders = NewFolders::up_to(folder);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let scratch =
            made.and_then(|()| tempfile::Builder::new().prefix(".hunt-").tempdir_in(folder));
        let scratch = scratch.with_context(|| {
            format!("cannot write in {}; choose another place with -o", folder.display())
        })?;
        Ok(Self { cli, destination, scratch: Some((scratch, new_folders)) })
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.as_ref().map_or(Path::new(""), |(folder, _)| folder.path())
    }

    pub fn discard(&self, run: &Run) {
        // What is left goes with the whole folder.
        let _ = fs::remove_dir_all(&run.trace);
    }

    /// Returns where the trace is now. A run that was cut short has no answer.
    pub fn keep(&self, run: &Run, answer: Option<&Answer>) -> Result<PathBuf> {
        record::attach_chaos(
            &run.trace,
            run.plan.as_ref(),
            answer.and_then(|it| it.findings.as_ref()),
        );
        let wanted = match self.cli.runs {
            Some(_) => {
                let name =
                    naming::name_of(self.cli.exec_path.as_ref().unwrap_or(&self.cli.command[0]));
                self.destination.join(format!("{name}-seed-{}", run.seed))
            }
            None => self.destination.clone(),
        };
        // A rare failure must not be lost because something has taken its name meanwhile.
        let mut path = wanted.clone();
        for number in 2.. {
            let moved =
                renameat2(AT_FDCWD, &run.trace, AT_FDCWD, &path, RenameFlags::RENAME_NOREPLACE);
            if moved.is_ok() {
                break;
            } else if path.symlink_metadata().is_err() {
                // Some file systems take no flags.
                fs::rename(&run.trace, &path)
                    .with_context(|| format!("cannot keep the trace as {}", path.display()))?;
                break;
            }
            path = retake_recorder::numbered(&wanted, number);
        }
        if let Some(failure) = answer.and_then(|it| it.failure.as_ref()) {
            messages::warning(format_args!(
                "the recording of run {} is incomplete: {failure}",
                run.number
            ));
        }
        self.cli.store_limit.into_iter().for_each(|limit| store_limit::enforce(&path, limit));
        Ok(path)
    }

    /// Removes all but what was kept.
    pub fn clear(&mut self) {
        self.scratch = None;
    }
}
