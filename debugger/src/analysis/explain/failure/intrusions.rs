//! Notes the writes that come between a thread's read and its next access of the same memory.

use super::watch::{Mask, members};
use crate::timeline::Moment;
use crate::timeline::observation::Access;
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{Range, TaskId};
use std::collections::HashMap;

/// Of different sets of instructions. Later ones are not kept.
const MAX_INTRUSIONS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Touch {
    pub moment: Moment,
    pub reads: bool,
    pub writes: bool,
    pub is_in_handler: bool,
    /// How many touches came before it.
    pub number: u64,
}

impl Touch {
    /// A signal handler comes between a thread's accesses as another thread does.
    fn actor(&self) -> (TaskId, bool) {
        (self.moment.task, self.is_in_handler)
    }
}

#[derive(Clone, Copy)]
pub struct Intrusion {
    pub range: Range,
    pub check: Touch,
    /// The latest of those that came in between.
    pub write: Touch,
    pub usage: Touch,
}

struct Watched {
    range: Range,
    /// Each actor's last access, and the latest write by another since.
    latest: Vec<(Touch, Option<Touch>)>,
    last_write: Option<Touch>,
    /// Two threads have touched it, one of them to write, and not only before starting the other.
    is_contested: bool,
}

pub struct Intrusions {
    watched: Vec<Watched>,
    /// The threads that are in a signal handler, once for each.
    handlers: Vec<TaskId>,
    /// Of each thread that is still there: its creator, and how many touches had come before.
    births: HashMap<TaskId, (TaskId, u64)>,
    count: u64,
    /// The latest for each range and three instructions.
    found: HashMap<(usize, [u64; 3]), Intrusion>,
}

impl Intrusions {
    pub fn new(ranges: &[Range]) -> Self {
        let watch =
            |&range| Watched { range, latest: Vec::new(), last_write: None, is_contested: false };
        let (handlers, births, found) = Default::default();
        Self { watched: ranges.iter().map(watch).collect(), handlers, births, count: 0, found }
    }

    pub fn found(&self) -> impl Iterator<Item = &Intrusion> {
        self.found.values()
    }

    pub fn contested(&self) -> impl Iterator<Item = Range> {
        self.watched.iter().filter(|it| it.is_contested).map(|it| it.range)
    }

    /// The memory has been given out anew.
    pub fn forget(&mut self, mask: Mask) {
        for index in members(mask) {
            self.watched[index].latest.clear();
            self.watched[index].last_write = None;
        }
    }

    pub fn touch(&mut self, touched: Mask, moment: Moment, Access { reads, writes, .. }: Access) {
        let is_in_handler = self.handlers.contains(&moment.task);
        let touch = Touch { moment, reads, writes, is_in_handler, number: self.count };
        self.count += 1;
        // A thread is meant to come after all that its creator had done before.
        let may_be_concurrent = |earlier: &Touch| {
            let birth = self.births.get(&moment.task);
            birth.is_none_or(|&(creator, number)| {
                creator != earlier.moment.task || number <= earlier.number
            })
        };
        for index in members(touched) {
            let watched = &mut self.watched[index];
            if !watched.is_contested {
                let earlier = watched.latest.iter().map(|it| &it.0).filter(|_| writes);
                let mut rivals =
                    earlier.chain(&watched.last_write).filter(|it| it.moment.task != moment.task);
                watched.is_contested = rivals.any(may_be_concurrent);
            }
            watched.last_write = if writes { Some(touch) } else { watched.last_write };
            let mut is_known = false;
            for (last, intruder) in &mut watched.latest {
                if last.actor() != touch.actor() {
                    let is_rival = writes && !last.writes && may_be_concurrent(last);
                    *intruder = if is_rival { Some(touch) } else { *intruder };
                    continue;
                }
                // Nothing can come between the accesses of a handler but another thread.
                if let Some(write) =
                    intruder.take().filter(|it| !is_in_handler || it.moment.task != moment.task)
                {
                    let key = (index, [*last, write, touch].map(|it| it.moment.position.pc));
                    if self.found.len() < MAX_INTRUSIONS || self.found.contains_key(&key) {
                        let range = watched.range;
                        self.found
                            .insert(key, Intrusion { range, check: *last, write, usage: touch });
                    }
                }
                (*last, is_known) = (touch, true);
            }
            if !is_known {
                watched.latest.push((touch, None));
            }
        }
    }

    pub fn record(&mut self, at: Moment, record: &Record) {
        /// A handler need not return.
        const MAX_HANDLERS: usize = 64;
        let Record::Event(event) = record else { return };
        match event.kind {
            EventKind::Signal { fatal: false, .. } if self.handlers.len() < MAX_HANDLERS => {
                self.handlers.push(at.task);
            }
            EventKind::Syscall { call, .. } if i64::from(call.number) == libc::SYS_rt_sigreturn => {
                if let Some(index) = self.handlers.iter().position(|it| *it == at.task) {
                    self.handlers.swap_remove(index);
                }
            }
            EventKind::Spawn { task, .. } => _ = self.births.insert(task, (at.task, self.count)),
            // So that threads that come and go take no room.
            EventKind::Exit { .. } => {
                self.births.remove(&at.task);
                for watched in self.watched.iter_mut().filter(|it| it.latest.len() > 2) {
                    watched.latest.retain(|(last, _)| last.moment.task != at.task);
                }
            }
            _ => {}
        }
    }
}
