//! Finds the process whose end led to the command's failure.
//!
//! It starts at the command, and goes down to a child for as long as one explains its parent's
//! failure. So nothing below a process that succeeded is ever blamed.

use retake_trace_format::index::Ending;
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{Process, Trace};

const CRASHES: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// Programs that go on after a failure, end what hangs, and have statuses of their own.
const RUNNERS: [&str; 11] = [
    "make",
    "gmake",
    "ninja",
    "ctest",
    "cargo",
    "cargo-nextest",
    "meson",
    "go",
    "xargs",
    "timeout",
    "prove",
];

/// How well a child's end explains its parent's. Later ones are better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Blame {
    /// A runner ends the rest once one has failed, and also one that hangs.
    Killed,
    /// It failed, and was the last thing that its parent started, or its parent is a runner.
    Failed,
    Crashed,
    /// The parent passed its status on.
    PassedOn,
}

/// The command itself, if it succeeded or no descendant is to blame. If the trace has dropped that
/// process, the likeliest of those that it has.
pub fn find(trace: &Trace) -> Option<&Process> {
    let processes = trace.processes();
    let mut children = vec![Vec::new(); processes.len()];
    for (index, process) in processes.iter().enumerate() {
        process.parent.into_iter().for_each(|parent| children[parent].push(index));
    }
    let mut chosen = 0;
    while has_failed(processes.get(chosen)?) && !has_crashed(trace, &processes[chosen]) {
        let (parent, last) = (&processes[chosen], children[chosen].last());
        let blamed = children[chosen].iter().filter_map(|child| {
            let blame = blame(trace, parent, &processes[*child], Some(child) == last)?;
            crate::has_begun(trace, &processes[*child]).then_some((blame, *child))
        });
        match blamed.max() {
            Some((_, child)) => chosen = child,
            None => break,
        }
    }
    if !crate::is_dropped(trace, &processes[chosen]) {
        return processes.get(chosen);
    }
    let kept = || processes.iter().filter(|it| !crate::is_dropped(trace, it));
    let crashed = kept().rfind(|it| has_crashed(trace, it));
    crashed.or_else(|| kept().find(|it| has_failed(it))).or_else(|| kept().next())
}

/// One that was still there when the recording was cut short may be what hung.
pub fn has_failed(process: &Process) -> bool {
    !matches!(process.ending, Some(Ending::Exited { status: 0 } | Ending::LetGo))
}

pub fn is_runner(trace: &Trace, process: &Process) -> bool {
    let name = crate::last_program(trace, process).rsplit(|byte| *byte == b'/').next();
    RUNNERS.iter().any(|runner| Some(runner.as_bytes()) == name)
}

fn blame(trace: &Trace, parent: &Process, child: &Process, is_last: bool) -> Option<Blame> {
    let is_runner = is_runner(trace, parent);
    let status = |process: &Process| match process.ending? {
        Ending::Exited { status } => Some(status),
        Ending::Signalled { signal, .. } => Some(128 + signal),
        Ending::LetGo => None,
    };
    let has_same_status = status(parent) == status(child);
    match child.ending {
        _ if !has_failed(child) || child.let_go => None,
        // Status 1 is too common to show that it was passed on.
        Some(Ending::Exited { status }) if has_same_status && (status != 1 || is_last) => {
            Some(Blame::PassedOn)
        }
        Some(Ending::Exited { .. }) => (is_last || is_runner).then_some(Blame::Failed),
        None => parent.ending.is_none().then_some(Blame::Killed),
        Some(_) if has_same_status => Some(Blame::PassedOn),
        Some(_) if has_crashed(trace, child) => Some(Blame::Crashed),
        Some(_) => is_runner.then_some(Blame::Killed),
    }
}

/// Whether it died by its own doing. Others can send it the same signals.
pub fn has_crashed(trace: &Trace, process: &Process) -> bool {
    matches!(process.ending, Some(Ending::Signalled { signal, .. }) if CRASHES.contains(&signal))
        && killer(trace, process).is_none_or(|sender| sender == process.pid)
}

/// The process that sent the fatal signal.
fn killer(trace: &Trace, process: &Process) -> Option<u32> {
    let sender = |task, record: Record| {
        let Record::Event(event) = record else { return None };
        let EventKind::Signal { info, fatal: true } = event.kind else { return None };
        let word = |offset: usize| Some(i32::from_le_bytes(*info.get(offset..)?.first_chunk()?));
        let pid = word(16).filter(|_| word(8) <= Some(libc::SI_USER)).map(|pid| pid as u32);
        process.tasks.contains(&task).then_some(pid)
    };
    trace.find_closing_record(crate::last_space(trace, process), sender).ok()??
}
