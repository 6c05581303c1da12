//! What each thread of a killed process was doing, and since when, from its log alone.
//!
//! Records have stamps and no times, but the index has the time of each flush. So a duration is
//! too short by up to two flushes, and never needs a replay.

use crate::timeline::Moment;
use retake_trace_format::index::Ending;
use retake_trace_format::record::{Call, EventKind, Record};
use retake_trace_format::{Position, Process, Stamp, TaskId, Trace, TraceError};
use std::collections::HashMap;

/// A thread that makes only these gets nothing done.
const IDLE_CALLS: [i64; 16] = [
    libc::SYS_sched_yield,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    libc::SYS_time,
    libc::SYS_futex,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_select,
    libc::SYS_pselect6,
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_restart_syscall,
];
/// Fewer idle calls in a row are no sign of a loop.
const LEAST_POLLS: u64 = 10;

pub fn name_of_call(call: Call) -> String {
    match retake_syscalls::name(call.number.into()) {
        Some(name) => name.into(),
        None => format!("syscall_{}", call.number),
    }
}

/// What a thread was doing when its process was killed.
#[derive(Clone, Copy)]
pub struct Occupation {
    /// The system call in which it waited, and the moment at which it entered that.
    pub call: Option<(Call, Moment)>,
    /// Since it entered that call, or else left its last one.
    pub seconds: f64,
    /// How many calls in a row have only slept, yielded, waited, read the clock or failed.
    pub idle_calls: u64,
    pub idle_seconds: f64,
}

impl Occupation {
    pub fn is_polling(&self) -> bool {
        self.idle_calls >= LEAST_POLLS && self.idle_seconds > 2.0 * self.seconds
    }
}

#[derive(Default)]
struct History {
    /// Of its latest event.
    stamp: Stamp,
    /// Where its latest step was, and how many it has had there.
    steps: (Position, u32),
    call: Option<(Call, Position)>,
    /// A signal has broken into `call`. That ends the wait only if the thread lives to go on.
    is_interrupted: bool,
    /// When it entered `call`, or else left its last one.
    since: Stamp,
    idle_calls: u64,
    idle_since: Stamp,
    exit: Option<Position>,
}

impl History {
    fn enter(&mut self, call: Call, at: Position) {
        if self.call.is_none_or(|(_, open)| open != at) {
            (self.call, self.since, self.is_interrupted) = (Some((call, at)), self.stamp, false);
        }
    }

    fn leave(&mut self) {
        (self.call, self.since, self.is_interrupted) = (None, self.stamp, false);
    }

    fn add(&mut self, at: Position, kind: &EventKind) {
        match *kind {
            EventKind::Enter { call } => self.enter(call, at),
            EventKind::Syscall { result, .. } if result == -i64::from(libc::EINTR) => {
                self.is_interrupted = self.call.is_some();
            }
            EventKind::Syscall { call, result } => {
                self.leave();
                if result < 0 || IDLE_CALLS.contains(&call.number.into()) {
                    self.idle_calls += 1;
                } else {
                    (self.idle_calls, self.idle_since) = (0, self.stamp);
                }
            }
            EventKind::Start { .. } => (self.since, self.idle_since) = (self.stamp, self.stamp),
            EventKind::Signal { .. } => self.is_interrupted = self.call.is_some(),
            EventKind::Exit { .. } => {
                self.leave();
                self.exit = Some(at);
            }
            _ if self.is_interrupted => self.leave(),
            _ => {}
        }
    }
}

pub struct Waits<'a> {
    trace: &'a Trace,
    process: &'a Process,
    histories: HashMap<TaskId, History>,
    /// Where a handler was first given the signal that ended the process. What follows is its
    /// answer to that, and would hide the hang.
    told_to_end: Option<(Moment, Stamp)>,
}

impl<'a> Waits<'a> {
    pub fn of(trace: &'a Trace, process: &'a Process) -> Result<Self, TraceError> {
        let mut waits = Self { trace, process, histories: HashMap::new(), told_to_end: None };
        if let Some(last) = process.tasks.last().and_then(|task| trace.task(*task)) {
            trace.find_record(last.space, |task, record| {
                waits.add(task, &record);
                waits.told_to_end
            })?;
        }
        Ok(waits)
    }

    pub fn has_begun(&self) -> bool {
        self.process.tasks.iter().any(|task| self.histories.contains_key(task))
    }

    /// The moment at which to look at the threads, if that is not the end.
    pub fn moment(&self) -> Option<Moment> {
        self.told_to_end.map(|(moment, _)| moment)
    }

    /// Where a thread that has ended called `exit`.
    pub fn exit_of(&self, task: TaskId) -> Option<Moment> {
        Some(Moment { task, position: self.histories.get(&task)?.exit?, events: 0 })
    }

    pub fn occupation(&self, task: TaskId) -> Option<Occupation> {
        let history = self.histories.get(&task)?;
        let end = self.told_to_end.and_then(|(_, stamp)| self.trace.flushed_after(stamp));
        let end = end.into_iter().chain(self.process.last_seen).min().unwrap_or(0);
        let seconds_since = |stamp| {
            let start = self.trace.flushed_after(stamp).unwrap_or(end);
            (end.saturating_sub(start) / 1_000_000) as f64 / 1e3
        };
        Some(Occupation {
            call: history.call.map(|(call, position)| (call, Moment { task, position, events: 0 })),
            seconds: seconds_since(history.since),
            idle_calls: history.idle_calls,
            idle_seconds: seconds_since(history.idle_since),
        })
    }

    /// A handler may raise its signal again, exit, or dawdle until SIGKILL comes.
    fn is_order_to_end(&self, info: &[u8]) -> bool {
        let int =
            |at| i32::from_le_bytes(std::array::from_fn(|it| *info.get(at + it).unwrap_or(&0)));
        let (signal, code, sender) = (int(0), int(8), int(16) as u32);
        let is_fatal = matches!(self.process.ending, Some(Ending::Signalled { signal: it, .. }) if it == signal);
        code <= libc::SI_USER && sender != self.process.pid && (is_fatal || signal == libc::SIGTERM)
    }

    fn add(&mut self, task: TaskId, record: &Record<'_>) {
        let at = match *record {
            Record::Event(ref event) => event.at,
            Record::Waiting { at, .. } => at,
            _ => return,
        };
        let history = self.histories.entry(task).or_default();
        let events = if history.steps.0 == at { history.steps.1 } else { 0 };
        history.steps = (at, events.saturating_add(1));
        match *record {
            Record::Waiting { call, .. } => history.enter(call, at),
            Record::Event(ref event) => {
                history.stamp = event.stamp;
                history.add(at, &event.kind);
                if let EventKind::Signal { info, fatal: false } = event.kind
                    && self.is_order_to_end(info)
                    && self.process.tasks.contains(&task)
                {
                    self.told_to_end = Some((Moment { task, position: at, events }, event.stamp));
                }
            }
            _ => {}
        }
    }
}
