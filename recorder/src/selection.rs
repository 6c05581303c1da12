//! Runs a command natively, and puts a recorder in front of those of its descendants that are wanted.
//!
//! The tracer sees only forks, execs and signals. At the exec of a wanted program, that process
//! execs the recorder instead and is no longer followed, just as if a test runner had started it so.

use crate::job_control::JobControl;
use crate::leak_check::LeakCheckers;
use crate::{Command, Error, exec};
use retake_tracee::{Cause, Event, SignalState, Status, Stopped, Tid, Tracing};
use std::collections::HashSet;
use std::fs::File;

pub struct Selection<'a> {
    /// Gets the paths by which a program is known: as it was named, and as it was found.
    pub is_wanted: &'a dyn Fn(&[u8]) -> bool,
    /// The recorder's command line, up to the program's arguments.
    pub recorder: &'a dyn Fn(&Wanted) -> Vec<Vec<u8>>,
}

pub struct Wanted<'a> {
    /// As it was given to exec.
    pub name: &'a [u8],
    /// The file to run, which for a script is its interpreter.
    pub path: &'a [u8],
}

pub struct Selected {
    pub status: Status,
    /// How many programs were given to a recorder.
    pub count: usize,
    /// Wanted programs that had to run unrecorded.
    pub problems: Vec<String>,
}

struct Follower<'a> {
    selection: &'a Selection<'a>,
    leak_checkers: LeakCheckers,
    count: usize,
    problems: Vec<String>,
}

impl Follower<'_> {
    /// Returns whether it is still followed.
    fn exec(&mut self, mut tracee: Stopped) -> bool {
        let tid = tracee.tid();
        let (named, path) =
            (exec::named_path(&tracee).unwrap_or_default(), exec::path_for_repeat(&tracee));
        let is_wanted =
            [&named, &exec::executable(tid)].iter().any(|it| (self.selection.is_wanted)(it));
        let is_privileged =
            File::open(tid.proc("exe")).is_ok_and(|it| exec::check_privileges(&it).is_err());
        let name = String::from_utf8_lossy(&named);
        if is_privileged || !exec::is_64_bit(&tracee) {
            self.problems.extend(
                is_wanted.then(|| format!("{name} is 32-bit or privileged, so it ran unrecorded")),
            );
            let _ = is_privileged.then(|| tracee.prepare_exec(&path, &[], None));
        } else if is_wanted {
            let words = (self.selection.recorder)(&Wanted { name: &named, path: &path });
            match tracee.prepare_exec(&words[0], &words, None) {
                Ok(()) => self.count += 1,
                Err(error) => self.problems.push(format!("{name} ran unrecorded: {error}")),
            }
        } else if self.leak_checkers.switch_for(tid).is_none() {
            tracee.resume(0);
            return true;
        }
        // What is left has a leak check, which needs to be the only tracer.
        tracee.detach(0);
        false
    }
}

/// Like [`crate::record`], this takes over the process's signals and children.
pub fn select(
    command: &Command,
    selection: &Selection,
    is_strict: bool,
) -> Result<Selected, Error> {
    let signals = SignalState::take_over();
    let mut follower = Follower {
        selection,
        leak_checkers: LeakCheckers::default(),
        count: 0,
        problems: Vec::new(),
    };
    let mut launched = match command.start(signals, Tracing::Loose) {
        Err(problem) if !is_strict => {
            follower.problems.push(format!("{problem:#}; nothing was recorded"));
            command.start(signals, Tracing::None)
        }
        launched => launched,
    }?;
    let (mut job, mut followed, mut stopped) =
        (JobControl::new(launched.tid, None), HashSet::<Tid>::new(), HashSet::new());
    let status = loop {
        let (tracee, cause) = match retake_tracee::poll() {
            Some(Event::Ended(tid, status)) if tid == launched.tid => break status,
            Some(Event::Ended(tid, _)) => {
                followed.remove(&tid);
                continue;
            }
            Some(Event::Stopped(tracee, cause)) => (tracee, cause),
            None => {
                job.sleep(|tid| followed.contains(&tid), followed.is_subset(&stopped));
                continue;
            }
        };
        let (tid, is_command) = (tracee.tid(), tracee.tid() == launched.tid);
        followed.insert(tid);
        stopped.remove(&tid);
        match cause {
            Cause::Exec => {
                tracee
                    .other_thread()
                    .iter()
                    .filter(|it| **it != tid)
                    .for_each(|it| _ = followed.remove(it));
                if !follower.exec(tracee) {
                    followed.remove(&tid);
                }
            }
            Cause::Signal(signal) => {
                tracee.signal_info().iter().filter(|_| is_command).for_each(|info| job.saw(info));
                tracee.resume(signal);
            }
            Cause::JobControl(signal) => {
                stopped.insert(tid);
                if is_command {
                    job.command_stopped(signal);
                }
                tracee.listen();
            }
            Cause::Attention | Cause::Cloned => {
                if is_command {
                    job.command_continued();
                }
                tracee.resume(0);
            }
        }
    };
    let Follower { count, problems, .. } = follower;
    launched
        .exec_error()
        .map_or(Ok(Selected { status, count, problems }), |error| Err(Error::Exec(error)))
}
