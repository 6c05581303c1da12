//! What the records of the log mean to the detector: threads, system calls, signals and mappings.

use super::channels::is_input;
use super::clocks::Clock;
use super::detector::Core;
use super::memory::Manner;
use super::shadow::Cell;
use super::threads::Thread;
use crate::timeline::Moment;
use retake_trace_format::index::Birth;
use retake_trace_format::record::{Call, Effect, EventKind, Record};
use retake_trace_format::{Gpr, PAGE, Range, Registers, TaskId, Trace};

/// The most that one call reads of a buffer, as far as races go.
const MAX_BUFFER: u64 = 16 << 20;

/// The words that a futex call releases, and the one that it acquires.
fn futex_words(call: &Call) -> ([Option<u64>; 2], Option<u64>) {
    let [first, operation, _, _, second, _] = call.arguments;
    match operation as i32 & libc::FUTEX_CMD_MASK {
        _ if i64::from(call.number) != libc::SYS_futex => ([None; 2], None),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET | libc::FUTEX_UNLOCK_PI => {
            ([Some(first), None], None)
        }
        libc::FUTEX_WAKE_OP | libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => {
            ([Some(first), Some(second)], None)
        }
        _ => ([None; 2], Some(first)),
    }
}

impl Core {
    pub fn apply(&mut self, trace: &Trace, at: Moment, record: &Record) {
        match *record {
            Record::Waiting { call, .. } => self.before(at, &call),
            Record::Event(event) => {
                self.call = None;
                match event.kind {
                    EventKind::Enter { call } => self.before(at, &call),
                    EventKind::Syscall { call, result } => {
                        // It has released already if it was seen to wait.
                        if at.events == 0 {
                            self.before(at, &call);
                        }
                        self.after(trace, &call, result);
                    }
                    EventKind::Spawn { task, space } => {
                        let is_own = trace.task(self.task).is_some_and(|it| it.space == space);
                        let is_thread = trace
                            .task(task)
                            .is_some_and(|it| matches!(it.birth, Birth::Thread { .. }));
                        self.channels.has_children |= !is_thread;
                        if is_own {
                            self.spawn(task);
                            self.is_threaded |= is_thread;
                        }
                    }
                    EventKind::Start { registers } => self.start(trace, &registers),
                    EventKind::Signal { .. } => {
                        self.thread.enter_handler();
                        self.channels.signalled(&mut self.memory);
                    }
                    EventKind::Exit { group, .. } => self.is_exiting = !group,
                    _ => {}
                }
            }
            Record::Effect(effect) => self.take_effect(at, effect),
            _ => {}
        }
    }

    fn spawn(&mut self, task: TaskId) {
        let mut known = Clock::default();
        self.memory.release_into(&mut known);
        self.others.insert(task, Thread::new(self.memory.clocks.start(task, known)));
    }

    /// A stack, with the thread-local variables above it, may have been another thread's.
    fn start(&mut self, trace: &Trace, registers: &Registers) {
        let (pointer, base) = (registers[Gpr::Rsp], registers.fs_base);
        let is_thread =
            trace.task(self.task).is_some_and(|it| matches!(it.birth, Birth::Thread { .. }));
        if let Some((&start, &end)) = self.mappings.range(..=pointer).next_back()
            && is_thread
            && pointer < end
            && self.allocator.heap.block_at(pointer).is_none_or(|it| it.freed.is_some())
        {
            let top =
                if (pointer..end).contains(&base) { base.saturating_add(PAGE) } else { pointer };
            self.memory.clear(Range::between(start, top.min(end)));
        }
    }

    fn before(&mut self, at: Moment, call: &Call) {
        if !self.is_threaded || self.is_muted() {
            return;
        }
        if [libc::SYS_write, libc::SYS_pwrite64, libc::SYS_sendto].contains(&call.number.into()) {
            self.access_buffer(
                at,
                Range::new(call.arguments[1], call.arguments[2].min(MAX_BUFFER)),
                0,
            );
        }
        self.channels.before(call, &mut self.memory);
        for word in futex_words(call).0.into_iter().flatten() {
            self.memory.release_lock(word, self.thread.context.manner(true), false);
        }
    }

    fn after(&mut self, trace: &Trace, call: &Call, result: i64) {
        self.call = Some((*call, result));
        let number = i64::from(call.number);
        if number == libc::SYS_rt_sigreturn {
            self.thread.leave_handler();
        } else if [libc::SYS_vfork, libc::SYS_clone].contains(&number) {
            // A child that borrowed the address space has left it by now.
            let is_child = |task: &TaskId| {
                trace
                    .task(*task)
                    .is_some_and(|it| it.birth == Birth::Process { creator: self.task })
            };
            let has_waited =
                number == libc::SYS_vfork || call.arguments[0] & libc::CLONE_VFORK as u64 != 0;
            for (_, child) in self.others.extract_if(|task, _| has_waited && is_child(task)) {
                let known = self.memory.clocks.of(child.slot).clone();
                self.memory.acquire_from(&known);
                self.memory.clocks.end(child.slot);
            }
        } else if !self.is_muted() {
            self.channels.after(call, result, &mut self.memory);
            if let Some(word) = futex_words(call).1.filter(|_| result == 0) {
                self.memory.acquire_lock(word, self.thread.context.manner(true), false);
            }
        }
    }

    fn take_effect(&mut self, at: Moment, effect: Effect) {
        match (effect, self.call) {
            // The word that a join waits for, or a robust mutex that the thread held.
            (Effect::Write { address, .. }, _) if self.is_exiting => {
                self.memory.clocks.end(self.thread.slot);
                self.memory.release_lock(address, Manner::default(), false);
            }
            (Effect::Write { address, bytes }, Some((call, _))) => {
                self.channels.wrote(&call, bytes);
                if is_input(&call) && self.is_threaded && !self.is_muted() {
                    self.access_buffer(at, Range::new(address, bytes.len() as u64), Cell::WRITE);
                }
            }
            (Effect::Argument { bytes, .. }, Some((call, result))) => {
                self.channels.named(&call, result, bytes);
            }
            (Effect::Map { range, mapping }, _) => {
                self.unmap(range);
                if mapping.file.is_none() {
                    self.mappings.insert(range.start, range.end());
                }
            }
            (Effect::Unmap { range }, _) => self.unmap(range),
            (Effect::Move { range, to }, _) => {
                self.unmap(range);
                self.unmap(Range::new(to, range.length));
            }
            (Effect::Discard { range }, _) => self.memory.clear(range),
            _ => {}
        }
    }

    fn unmap(&mut self, range: Range) {
        self.memory.clear(range);
        let inside = self.mappings.extract_if(range.start..range.end(), |_, _| true);
        if let Some((_, end)) = inside.last().filter(|(_, end)| *end > range.end()) {
            self.mappings.insert(range.end(), end);
        }
    }

    fn access_buffer(&mut self, at: Moment, range: Range, direction: u64) {
        let context = self.thread.context;
        let traits = Cell::kind_bits(context.kind_of_kernel()) | Cell::site_bits(context.caller());
        self.memory.access(range, traits | direction, context.manner(false));
        self.collect(at, context.caller());
    }
}
