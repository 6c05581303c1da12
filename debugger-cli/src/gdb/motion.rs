//! Breakpoints and watchpoints, resuming, and the replies that say why the program stopped.

use super::registers::EXPEDITED;
use super::server::{Refusal, Reply, Server, malformed};
use super::wire::{hex, numbers, unhex};
use super::{bytecode, signals};
use crate::{opening, text};
use retake_debugger::timeline::{
    Breakpoint, Direction, Motion, Op, Place, Stop, StopCause, TaskState, Trap, Traps, WatchKind,
    Watchpoint,
};
use retake_debugger::{CallEnd, Error, Thread};
use retake_trace_format::{Gpr, Range, TaskId};
use std::collections::BTreeMap;

/// gdb's own numbers for SIGTRAP and for SIGPRIO, which Linux lacks.
const TRAP: u8 = 5;
const UNNOTICED: u8 = 44;
/// By the type that `Z` gives them, which is also their id.
const SOFTWARE: u32 = 0;
const HARDWARE: u32 = 1;
const WATCHES: [(&str, WatchKind); 3] =
    [("watch", WatchKind::Change), ("rwatch", WatchKind::Read), ("awatch", WatchKind::Access)];

/// A stop of which gdb hears when it resumes in the same direction.
pub struct Held {
    stop: Stop,
    place: Place,
    direction: Direction,
    /// Threads that exist at the stop, but not where the replay waits meanwhile. gdb would forget
    /// them, and with them where its step was to end.
    pub unborn: Vec<(Thread, TaskState)>,
}

pub struct Points {
    /// By type, address and length. Any of the conditions stops the program.
    inserted: BTreeMap<(u32, u64, u64), Vec<Vec<Op>>>,
    pub signals: u64,
}

impl Default for Points {
    fn default() -> Self {
        Self { inserted: BTreeMap::new(), signals: u64::MAX }
    }
}

impl Points {
    fn traps(&self) -> Traps {
        let mut traps = Traps { signals: self.signals, ..Traps::default() };
        for (&(id, address, length), conditions) in &self.inserted {
            let range = Range::new(address, length);
            match id.checked_sub(2) {
                Some(index) => traps.watchpoints.push(Watchpoint {
                    id,
                    range,
                    kind: WATCHES[index as usize].1,
                }),
                None => traps.breakpoints.extend(conditions.iter().map(|it| Breakpoint {
                    id,
                    range,
                    task: None,
                    condition: it.clone(),
                })),
            }
        }
        traps
    }
}

impl Server<'_, '_> {
    pub(super) fn change_point(&mut self, inserts: bool, request: &str) -> Result<Reply, Refusal> {
        let (place, extras) = request.split_once(';').unwrap_or((request, ""));
        let key = match numbers(place).ok_or_else(malformed)? {
            [kind @ 0..=1, address, _] => (kind as u32, address, 1),
            [kind @ 2..=4, address, length] => (kind as u32, address, length),
            _ => return Ok("".into()),
        };
        let mut conditions = Vec::new();
        for expression in extras.split([';', 'X']).filter(|it| !it.is_empty()) {
            let code = expression
                .split_once(',')
                .and_then(|(_, code)| unhex(code))
                .ok_or_else(malformed)?;
            conditions.push(bytecode::translate(&code, &self.layout).unwrap_or_default());
        }
        conditions.resize(conditions.len().max(1), Vec::new());
        match inserts {
            true => self.points.inserted.insert(key, conditions),
            false => self.points.inserted.remove(&key),
        };
        Ok("OK".into())
    }

    /// The packets that take their thread from `Hc`.
    pub(super) fn resume_plainly(&mut self, command: &str, rest: &str) -> Result<Reply, Refusal> {
        let step = self.resumed.map_or(Motion::Step(self.selected), Motion::StepAlone);
        match (command, rest) {
            ("b", "c") => self.resume(Motion::Continue, Direction::Backward),
            ("b", "s") => self.resume(step, Direction::Backward),
            ("c", "") => self.resume(Motion::Continue, Direction::Forward),
            ("s", "") => self.resume(step, Direction::Forward),
            // The recording decides which signals are delivered.
            ("C" | "S", _) if numbers::<1>(rest).is_some() => {
                self.resume_plainly(&command.to_lowercase(), "")
            }
            _ => Err(malformed()),
        }
    }

    /// All threads run as they did, whichever gdb asks for.
    pub(super) fn resume_threads(&mut self, actions: &str) -> Result<Reply, Refusal> {
        let (mut motion, is_alone) = (Motion::Continue, !actions.contains(';'));
        for action in actions.split(';').rev() {
            let (action, thread) = action.split_once(':').unwrap_or((action, "-1"));
            let mut task = || Ok::<_, Refusal>(self.find_thread(thread)?.unwrap_or(self.selected));
            motion = match action.split_at_checked(1).ok_or_else(malformed)? {
                ("c" | "C", _) => motion,
                // This is how gdb gets past a breakpoint, which is lifted meanwhile.
                ("s" | "S", _) if is_alone && thread != "-1" => Motion::StepAlone(task()?),
                ("s" | "S", _) => Motion::Step(task()?),
                ("r", range) => {
                    let [start, end] = numbers(range).ok_or_else(malformed)?;
                    Motion::StepWithin(task()?, Range::between(start, end))
                }
                _ => return Err(malformed()),
            };
        }
        self.resume(motion, Direction::Forward)
    }

    fn resume(&mut self, motion: Motion, direction: Direction) -> Result<Reply, Refusal> {
        if let Some(return_address) = self.prepared_call()? {
            return self.call(return_address);
        }
        let (sending, mut traps) = (self.sending.clone(), self.points.traps());
        if let (Motion::StepAlone(task), Direction::Backward) = (motion, direction) {
            // gdb has lifted the breakpoint here, and others may have passed it during this step.
            let range = Range::new(self.shown_state(task)?.registers.pc, 1);
            let lifted = Breakpoint { id: SOFTWARE, range, task: None, condition: Vec::new() };
            traps.breakpoints.push(lifted);
        }
        let timeline = &mut self.debugger.timeline;
        timeline.set_traps(traps);
        timeline
            .set_echo(Some(Box::new(move |_, bytes| sending.console(&text::escaped_lines(bytes)))));
        let stop = self.go(motion, direction).unwrap_or_else(|error| {
            self.sending.console(&(self.explain(error) + "\n"));
            let task = self.debugger.timeline.place().moment.task;
            Stop::new(StopCause::TaskEnded, task)
        });
        if stop.cause == StopCause::End {
            self.sending.console(&opening::describe_end(self.debugger));
        }
        self.settle(stop);
        match motion {
            Motion::StepAlone(task) if task != self.last_stop.task => self.hold(task, direction),
            _ => self.stop_reply(false),
        }
    }

    fn go(&mut self, motion: Motion, direction: Direction) -> Result<Stop, Error> {
        if let Some(held) = self.held.take().filter(|held| held.direction == direction)
            && !matches!(motion, Motion::StepAlone(task) if task != held.stop.task)
        {
            if direction == Direction::Backward {
                self.debugger.timeline.go_to_place(held.place)?;
            }
            return Ok(held.stop);
        } else if let (Motion::Step(task) | Motion::StepAlone(task), Direction::Backward) =
            (motion, direction)
            && let Some(entry) = self.blocked_since(task)?
        {
            return self.debugger.timeline.go_to(entry);
        }
        self.debugger.go(motion, direction)
    }

    /// gdb aborts if another thread stops while it steps `task` past a breakpoint. So it first
    /// hears that the step is done, or that `task` has met a signal that needs no attention.
    fn hold(&mut self, task: TaskId, direction: Direction) -> Result<Reply, Refusal> {
        let timeline = &mut self.debugger.timeline;
        if timeline.view().state(task)?.is_none() {
            return self.stop_reply(false);
        }
        let (stop, place) = (self.last_stop.clone(), timeline.place());
        let mut held = Held { stop, place, direction, unborn: Vec::new() };
        let is_done = if direction == Direction::Backward {
            timeline.set_traps(Traps::default());
            for thread in self.debugger.threads()? {
                let state = self.shown_state(thread.task.id)?;
                held.unborn.push((thread, state));
            }
            self.last_stop = self.go(Motion::Step(task), direction)?;
            let live = self.debugger.timeline.view().tasks()?;
            held.unborn.retain(|(thread, _)| live.iter().all(|it| it.task != thread.task.id));
            true
        } else {
            self.blocked_since(task)?.is_some()
        };
        (self.held, self.general, self.selected) = (Some(held), task, task);
        self.reply(task, if is_done { TRAP } else { UNNOTICED }, "")
    }

    pub(super) fn restart(&mut self) -> Result<Reply, Refusal> {
        let stop = self.sending.clone().keeping_alive(|| self.debugger.restart())?;
        self.points = Points::default();
        self.settle(stop);
        self.stop_reply(true)
    }

    pub(super) fn settle(&mut self, stop: Stop) {
        (self.general, self.selected) = (stop.task, stop.task);
        (self.last_stop, self.held) = (stop, None);
    }

    /// To call a function, gdb pushes a return address that has a breakpoint, and resumes.
    fn prepared_call(&mut self) -> Result<Option<u64>, Error> {
        if !self.debugger.timeline.has_scratch() {
            return Ok(None);
        }
        let top = self.debugger.state(self.general)?.registers[Gpr::Rsp];
        let recorded =
            self.debugger.timeline.recorded_state(self.general)?.map(|it| it.registers[Gpr::Rsp]);
        let address = self.debugger.read_word(top)?.filter(|_| recorded > Some(top));
        Ok(address.filter(|it| {
            [SOFTWARE, HARDWARE]
                .iter()
                .any(|kind| self.points.inserted.contains_key(&(*kind, *it, 1)))
        }))
    }

    fn call(&mut self, return_address: u64) -> Result<Reply, Refusal> {
        let (task, sending) = (self.general, &self.sending);
        let print = &mut |bytes: &[u8]| sending.console(&text::escaped_lines(bytes));
        let (signal, detail, complaint) =
            match self.debugger.finish_call(task, return_address, print)? {
                CallEnd::Returned => (libc::SIGTRAP, "swbreak:;", ""),
                CallEnd::Signal(signal) => (signal, "", ""),
                CallEnd::Interrupted => (libc::SIGINT, "", ""),
                CallEnd::Blocked => (
                    libc::SIGINT,
                    "",
                    "The function waits for another thread, and none runs during a call.\n",
                ),
                CallEnd::Exited => (libc::SIGINT, "", "The function tried to exit.\n"),
            };
        self.sending.console(complaint);
        self.reply(task, signals::for_gdb(signal), detail)
    }

    /// `is_first` is for a client that has not resumed the program.
    pub(super) fn stop_reply(&mut self, is_first: bool) -> Result<Reply, Refusal> {
        let stop = &self.last_stop;
        let is_watch = |trap: &&Trap| matches!(trap, Trap::Watchpoint { .. });
        let (signal, detail) =
            match (stop.traps.iter().find(is_watch).or(stop.traps.first()), stop.cause) {
                (Some(Trap::Signal(signal)), _) => (signals::for_gdb(*signal), String::new()),
                _ if is_first => (TRAP, String::new()),
                (Some(Trap::Watchpoint { id, address }), _) => {
                    (TRAP, format!("{}:{address:x};", WATCHES[*id as usize - 2].0))
                }
                (Some(Trap::Breakpoint(SOFTWARE)), StopCause::Trapped) => {
                    (TRAP, "swbreak:;".into())
                }
                (Some(Trap::Breakpoint(_)), StopCause::Trapped) => (TRAP, "hwbreak:;".into()),
                (_, StopCause::Beginning) => (TRAP, "replaylog:begin;".into()),
                (_, StopCause::End) => (TRAP, "replaylog:end;".into()),
                (_, StopCause::Interrupted) => (signals::for_gdb(libc::SIGINT), String::new()),
                (_, StopCause::TaskEnded) => (0, String::new()),
                _ => (TRAP, String::new()),
            };
        self.reply(stop.task, signal, &detail)
    }

    fn reply(&mut self, task: TaskId, signal: u8, detail: &str) -> Result<Reply, Refusal> {
        let state = self.shown_state(task)?;
        let registers = EXPEDITED.map(|number| {
            format!("{number:02x}:{};", hex(&self.layout.read(number, &state).unwrap_or_default()))
        });
        Ok(format!("T{signal:02x}{detail}{}thread:{};", registers.concat(), self.thread_id(task))
            .into())
    }
}
