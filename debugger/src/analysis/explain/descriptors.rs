//! Which ends of which pipes each process had open at its end, from the logs alone.

use crate::Error;
use crate::timeline::Moment;
use retake_trace_format::index::Birth;
use retake_trace_format::record::{Call, Effect, EventKind, Record};
use retake_trace_format::{Position, Process, Stamp, TaskId, Trace};
use std::collections::{BTreeMap, HashMap};

/// One end of a pipe, or of a pair of sockets, in one process.
#[derive(Clone, Copy)]
pub struct End {
    /// The call that made the pipe, which also tells it from others.
    pub pipe: Moment,
    /// It is the second, which of a pipe is the one to write to.
    pub is_second: bool,
    pub is_socket: bool,
    /// The fork, `dup` or `pipe` that gave the process this descriptor.
    pub since: Moment,
    /// The process has read from it or written to it.
    pub is_used: bool,
    closes_on_exec: bool,
}

pub type Table = BTreeMap<i32, End>;

#[derive(Default)]
pub struct Descriptors {
    /// By the first task of each process.
    tables: HashMap<TaskId, Table>,
    /// The latest `close` of each end of each pipe, in any process.
    closes: BTreeMap<(TaskId, Position, bool), (Stamp, Moment)>,
}

impl Descriptors {
    /// A space comes after the one that it descends from, so one pass in their order will do.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let mut all = Self::default();
        for space in trace.spaces() {
            // A `pipe` whose descriptors are in the effect that follows.
            let mut making: HashMap<TaskId, (u64, End)> = HashMap::new();
            trace.find_record(space.id, |task, record| {
                match record {
                    Record::Event(event) => {
                        making.remove(&task);
                        let at = Moment { task, position: event.at, events: 0 };
                        all.note_close(trace, at, event.stamp, &event.kind);
                        making.extend(all.add(trace, at, &event.kind).map(|it| (task, it)));
                    }
                    Record::Effect(Effect::Write { address, bytes }) => {
                        if let Some((_, end)) = making.get(&task).filter(|it| it.0 == address) {
                            let table = all.table_of(trace, task);
                            for (number, is_second) in bytes.as_chunks().0.iter().zip([false, true])
                            {
                                table
                                    .insert(i32::from_le_bytes(*number), End { is_second, ..*end });
                            }
                        }
                    }
                    _ => {}
                }
                None::<()>
            })?;
        }
        Ok(all)
    }

    pub fn table(&self, process: &Process) -> Option<&Table> {
        self.tables.get(process.tasks.first()?)
    }

    /// The last `close` of the other end of a pipe that `process` has. One that ends by exiting has
    /// none, and so there is an answer only if no process was left with that end.
    pub fn last_close_opposite(&self, process: &Process, descriptor: i32) -> Option<Moment> {
        let End { pipe, is_second, .. } = *self.table(process)?.get(&descriptor)?;
        let mut ends = self.tables.values().flat_map(|it| it.values());
        let is_left = ends.any(|it| it.pipe == pipe && it.is_second != is_second);
        self.closes.get(&(pipe.task, pipe.position, !is_second)).filter(|_| !is_left).map(|it| it.1)
    }

    fn note_close(&mut self, trace: &Trace, at: Moment, stamp: Stamp, kind: &EventKind) {
        if let EventKind::Syscall { call, result: 0 } = *kind
            && i64::from(call.number) == libc::SYS_close
            && let Some(&end) = self.table_of(trace, at.task).get(&(call.arguments[0] as i32))
        {
            let key = (end.pipe.task, end.pipe.position, end.is_second);
            let latest = self.closes.entry(key).or_insert((stamp, at));
            *latest = if stamp > latest.0 { (stamp, at) } else { *latest };
        }
    }

    fn table_of(&mut self, trace: &Trace, task: TaskId) -> &mut Table {
        self.tables.entry(trace.process_of(task).map_or(task, |it| it.tasks[0])).or_default()
    }

    /// For a call that makes a pipe, returns where it puts the descriptors.
    fn add(&mut self, trace: &Trace, at: Moment, kind: &EventKind) -> Option<(u64, End)> {
        let birth = |task| trace.task(task).map(|it| it.birth);
        match *kind {
            EventKind::Spawn { task, .. } if matches!(birth(task), Some(Birth::Process { .. })) => {
                let mut table = self.table_of(trace, at.task).clone();
                table.values_mut().for_each(|end| (end.since, end.is_used) = (at, false));
                self.tables.insert(task, table);
            }
            EventKind::Start { .. } if matches!(birth(at.task), Some(Birth::Exec { .. })) => {
                self.table_of(trace, at.task).retain(|_, end| !end.closes_on_exec);
            }
            EventKind::Syscall { call, result: result @ 0.. } => {
                return apply(self.table_of(trace, at.task), at, call, result as i32);
            }
            _ => {}
        }
        None
    }
}

fn apply(table: &mut Table, at: Moment, call: Call, result: i32) -> Option<(u64, End)> {
    let [first, second, third, fourth, ..] = call.arguments;
    let (descriptor, has_flag) = (first as i32, |flags: u64| flags as i32 & libc::O_CLOEXEC != 0);
    let made = |closes_on_exec, is_socket| End {
        pipe: at,
        is_second: false,
        is_socket,
        since: at,
        is_used: false,
        closes_on_exec,
    };
    let copy = |table: &mut Table, closes_on_exec| match table.get(&descriptor).copied() {
        _ if result == descriptor => {}
        Some(end) => _ = table.insert(result, End { since: at, closes_on_exec, ..end }),
        None => _ = table.remove(&result),
    };
    let number = i64::from(call.number);
    match (number, second as i32) {
        (libc::SYS_pipe, _) => return Some((first, made(false, false))),
        (libc::SYS_pipe2, _) => return Some((first, made(has_flag(second), false))),
        (libc::SYS_socketpair, _) => return Some((fourth, made(has_flag(second), true))),
        (libc::SYS_close, _) => _ = table.remove(&descriptor),
        (libc::SYS_dup | libc::SYS_dup2, _) | (libc::SYS_fcntl, libc::F_DUPFD) => {
            copy(table, false)
        }
        (libc::SYS_dup3, _) => copy(table, has_flag(third)),
        (libc::SYS_fcntl, libc::F_DUPFD_CLOEXEC) => copy(table, true),
        (libc::SYS_fcntl, libc::F_SETFD) => {
            table.get_mut(&descriptor)?.closes_on_exec = third as i32 & libc::FD_CLOEXEC != 0;
        }
        (libc::SYS_ioctl, _) if second == libc::FIOCLEX => {
            table.get_mut(&descriptor)?.closes_on_exec = true
        }
        (libc::SYS_close_range, _) => table.retain(|number, end| {
            let is_within = (first as u32..=second as u32).contains(&(*number as u32));
            let only_marks = third as u32 & libc::CLOSE_RANGE_CLOEXEC != 0;
            end.closes_on_exec |= is_within;
            !is_within || only_marks
        }),
        _ if is_read(number) || is_write(number) => table.get_mut(&descriptor)?.is_used = true,
        _ => {}
    }
    None
}

pub fn is_read(number: i64) -> bool {
    matches!(number, libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg)
}

pub fn is_write(number: i64) -> bool {
    matches!(number, libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg)
}
