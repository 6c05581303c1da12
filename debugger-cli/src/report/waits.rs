//! What each thread of a killed process was doing, and since when, from its log alone.
//!
//! Records have stamps and no times, but the index has the time of each flush. So a duration is
//! too short by up to two flushes, and never needs a replay.

use super::model::{Activity, Polling, State};
use crate::{describe, merge};
use retake_debugger::timeline::Moment;
use retake_trace_format::index::Ending;
use retake_trace_format::record::{Call, EventKind, Record};
use retake_trace_format::{Position, Process, SpaceId, Stamp, TaskId, Trace, TraceError};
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
        let last = process.tasks.last().and_then(|task| trace.task(*task));
        merge::merge(trace, last.map(|task| task.space).into_iter(), &mut waits)?;
        Ok(waits)
    }

    pub fn has_begun(&self) -> bool {
        self.process.tasks.iter().any(|task| self.histories.contains_key(task))
    }

    /// The moment at which to look at the threads, if that is not the end.
    pub fn moment(&self) -> Option<Moment> {
        self.told_to_end.map(|(moment, _)| moment)
    }

    pub fn activity(&self, task: TaskId) -> Option<Activity> {
        let history = self.histories.get(&task)?;
        let end = self.told_to_end.and_then(|(_, stamp)| self.trace.flushed_after(stamp));
        let end = end.into_iter().chain(self.process.last_seen).min().unwrap_or(0);
        let seconds_since = |stamp| {
            let start = self.trace.flushed_after(stamp).unwrap_or(end);
            (end.saturating_sub(start) / 1_000_000) as f64 / 1e3
        };
        let call = history.call.map(|(call, _)| call);
        let name = |call: Call| match retake_syscalls::name(call.number.into()) {
            Some(name) => name.into(),
            None => format!("syscall_{}", call.number),
        };
        let (seconds, idle_seconds) =
            (seconds_since(history.since), seconds_since(history.idle_since));
        let is_polling = history.idle_calls >= LEAST_POLLS && idle_seconds > 2.0 * seconds;
        Some(Activity {
            state: if call.is_some() { State::Waiting } else { State::Running },
            seconds,
            call: call.map(name),
            polling: is_polling
                .then_some(Polling { calls: history.idle_calls, seconds: idle_seconds }),
            call_with_arguments: call.map_or(String::new(), |call| {
                describe::bare_call(call, None).trim_end_matches(" = ?").into()
            }),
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
}

impl merge::Visitor for Waits<'_> {
    type Error = TraceError;

    fn record(&mut self, task: TaskId, record: &Record<'_>) -> Result<(), TraceError> {
        let at = match *record {
            _ if self.told_to_end.is_some() => return Ok(()),
            Record::Event(ref event) => event.at,
            Record::Waiting { at, .. } => at,
            _ => return Ok(()),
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
        Ok(())
    }

    fn end_of_space(&mut self, _: SpaceId) -> Result<(), TraceError> {
        Ok(())
    }
}
