//! Waits for a command that runs without being recorded, and ends it when its time is up.

use crate::job_control::JobControl;
use retake_tracee::{Event, Status, Tid};

/// The process and its descendants, parents first.
fn family(process: Tid) -> Vec<Tid> {
    let (mut found, mut searched) = (vec![process], 0);
    while let Some(parent) = found.get(searched) {
        let threads = std::fs::read_dir(parent.proc("task")).into_iter().flatten().flatten();
        let lists: Vec<_> = threads
            .filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok())
            .collect();
        found.extend(
            lists
                .iter()
                .flat_map(|list| list.split_whitespace())
                .filter_map(|id| id.parse().ok().map(Tid)),
        );
        searched += 1;
    }
    found
}

/// `command` must not have been waited for.
pub fn kill_family(command: Tid) {
    family(command).into_iter().for_each(Tid::kill);
}

/// Also returns whether it was killed for taking too long.
pub fn wait(command: Tid, job: &mut JobControl) -> (Status, bool) {
    let mut has_timed_out = false;
    loop {
        match retake_tracee::poll() {
            Some(Event::Ended(tid, status)) if tid == command => return (status, has_timed_out),
            Some(Event::Stopped(tracee, _)) => _ = tracee.detach(0),
            Some(Event::Ended(..)) => {}
            None if job.time_runs_out() => {
                has_timed_out = true;
                kill_family(command);
            }
            None => job.sleep(|_| false, false),
        }
    }
}
