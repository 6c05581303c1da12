//! Applies records, one after another, switching tasks as they say.

use crate::arrival::Approach;
use crate::channel::{self, Channel};
use crate::debug::{Session, TaskNotes};
use crate::protocol::{self, Cause, MAX_BATCH, MAX_OUTPUT, Report, Setup};
use crate::sandbox;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use retake_runtime::probes::Sieves;
use retake_runtime::vectors::Vectors;
use retake_runtime::{Engine, Machine, Policy, Resumptions, layout, memory, sys};
use retake_trace_format::cpu::Features;
use retake_trace_format::record::{Effect, Event, EventKind, Record, Stream, split_frame};
use retake_trace_format::{FileId, Position, Registers, SpaceId, Stamp, TaskId, flat};

/// Why a batch was not applied to its end.
pub enum Interruption {
    Diverged(Cause),
    Damaged(&'static str),
    Unsupported(&'static str),
    /// This is now a forked child, with a log of its own.
    Forked,
}

impl From<Cause> for Interruption {
    fn from(cause: Cause) -> Self {
        Self::Diverged(cause)
    }
}

const MALFORMED: Interruption = Interruption::Damaged("a record is malformed");

/// A task that is not the current one.
pub struct Parked {
    pub registers: Registers,
    pub tick: u64,
    pub vectors: Vectors,
    pub staged: Vec<u8>,
    pub notes: TaskNotes,
}

impl Parked {
    pub fn position(&self) -> Position {
        Position { tick: self.tick, pc: self.registers.pc }
    }
}

pub struct Replay {
    pub machine: &'static mut Machine,
    pub engine: Engine,
    pub channel: Channel,
    pub setup: Setup,
    /// What the current task is writing to a standard stream.
    pub staged: Vec<u8>,
    /// The file that was mapped last: its descriptor and length.
    pub open_file: Option<(FileId, u64, u64)>,
    /// The base that fs really has.
    pub real_fs_base: u64,
    /// The counters are set to stop at some tick, and would poll too often for anything else.
    pub is_braking: bool,
    pub events: u64,
    pub session: Session,
    pub current: TaskId,
    pub has_exited: bool,
    pub parked: BTreeMap<TaskId, Box<Parked>>,
    reached: Stamp,
}

fn receive_setup(channel: &mut Channel) -> Setup {
    let mut message = [0; 128];
    let length = channel.receive(&mut message);
    postcard::from_bytes(&message[..length]).expect("the supervisor begins with the setup")
}

impl Replay {
    pub fn new(
        machine: &'static mut Machine,
        sieves: &'static mut Sieves,
        mut channel: Channel,
    ) -> Self {
        let policy = Policy {
            features: Features::ALL,
            this_processor: true,
            estimates: false,
            spinning: true,
        };
        // SAFETY: the layout sets this range aside.
        let mut engine = unsafe { Engine::new(layout::CODE_CACHE, policy) };
        let setup = receive_setup(&mut channel);
        if let Some(features) = setup.library {
            engine.set_library(retake_runtime::Library { features, open: crate::library::open });
        }
        Vectors::initial().restore(machine);
        Self {
            machine,
            engine,
            channel,
            setup,
            staged: Vec::new(),
            open_file: None,
            real_fs_base: 0,
            is_braking: true,
            events: 0,
            session: Session::new(sieves),
            current: setup.first_task,
            has_exited: false,
            parked: BTreeMap::new(),
            reached: Stamp(0),
        }
    }

    pub fn run(&mut self) -> ! {
        let mut buffer = vec![0; MAX_BATCH];
        if self.setup.is_debugged {
            self.begin_session();
        }
        if let Some(Err(interruption)) = self.setup.is_resumed.then(|| self.resume()) {
            self.channel.end_with(&match interruption {
                Interruption::Damaged(problem) => Report::Damaged(problem),
                Interruption::Unsupported(problem) => Report::Unsupported(problem),
                _ => Report::Damaged("a keyframe's pages cannot be written"),
            });
        }
        loop {
            self.channel.send(&Report::More { reached: self.reached });
            let length = self.channel.receive(&mut buffer);
            if length == 0 && self.setup.is_debugged {
                self.stay_at_end();
            } else if length == 0 {
                self.channel.send(&Report::Finished);
                self.channel.receive(&mut buffer);
            }
            let report = match self.apply_batch(&buffer[..length]) {
                Ok(()) | Err((_, Interruption::Forked)) => continue,
                Err((offset, Interruption::Diverged(cause))) => {
                    Report::Diverged { offset: offset as u32, at: self.machine.position(), cause }
                }
                Err((_, Interruption::Damaged(problem))) => Report::Damaged(problem),
                Err((_, Interruption::Unsupported(problem))) => Report::Unsupported(problem),
            };
            self.channel.queue(&Report::Reached(self.reached));
            self.channel.end_with(&report);
        }
    }

    /// An interruption comes with the offset of its record.
    fn apply_batch(&mut self, batch: &[u8]) -> Result<(), (usize, Interruption)> {
        for (task, run, start) in protocol::runs(batch) {
            self.switch_to(task).map_err(|problem| (start, problem))?;
            let (mut frames, mut resumptions) = (run, Resumptions::default());
            while !frames.is_empty() {
                let offset = start + run.len() - frames.len();
                let body;
                (body, frames) = split_frame(frames).map_err(|_| (offset, MALFORMED))?;
                self.apply_body(body, &mut resumptions).map_err(|problem| (offset, problem))?;
            }
        }
        Ok(())
    }

    fn park(&mut self, staged: Vec<u8>, notes: TaskNotes) -> Box<Parked> {
        let (registers, tick) = (*self.machine.registers(), self.machine.position().tick);
        Box::new(Parked { registers, tick, vectors: Vectors::capture(self.machine), staged, notes })
    }

    pub fn switch_to(&mut self, task: TaskId) -> Result<(), Interruption> {
        if task == self.current { Ok(()) } else { self.take_up(task) }
    }

    /// Makes a parked task the current one.
    pub fn take_up(&mut self, task: TaskId) -> Result<(), Interruption> {
        let next = self
            .parked
            .remove(&task)
            .ok_or(Interruption::Damaged("a task runs that does not exist"))?;
        let staged = core::mem::replace(&mut self.staged, next.staged);
        let notes = core::mem::replace(&mut self.session.notes, next.notes);
        let gained = self.machine.position().tick.wrapping_sub(next.tick);
        self.session.other_ticks = self.session.other_ticks.wrapping_add(gained);
        if !core::mem::take(&mut self.has_exited) {
            let parked = self.park(staged, notes);
            self.parked.insert(self.current, parked);
        }
        self.current = task;
        *self.machine.registers_mut() = next.registers;
        self.machine.set_clock(next.tick);
        next.vectors.restore(self.machine);
        Ok(())
    }

    /// A run of system calls stays in the caller's frame, since a call or a return of ours between
    /// the guest's would upset the prediction of those.
    #[inline(always)]
    fn apply_body(
        &mut self,
        body: &[u8],
        resumptions: &mut Resumptions,
    ) -> Result<(), Interruption> {
        match flat::decode(body) {
            _ if self.setup.is_debugged => self.apply(body),
            Some(Record::Event(Event {
                stamp,
                at,
                digest,
                kind: EventKind::Syscall { result, .. },
            })) => {
                self.run_to(at, digest, Approach::UntilItLeaves, resumptions)?;
                self.complete_call(result);
                (self.reached, self.events) = (stamp, self.events + 1);
                Ok(())
            }
            Some(Record::Effect(Effect::Write { address, bytes }))
                if memory::write(address, bytes).is_ok() =>
            {
                Ok(())
            }
            _ => {
                *resumptions = Resumptions::default();
                self.apply(body)
            }
        }
    }

    #[inline(always)]
    fn complete_call(&mut self, result: i64) {
        self.machine.registers_mut().complete_syscall(result);
        self.machine.tick();
    }

    #[inline(never)]
    fn apply(&mut self, body: &[u8]) -> Result<(), Interruption> {
        let record = Record::from_body(body).map_err(|_| MALFORMED)?;
        match record {
            Record::Event(ref event) => self.event(event)?,
            Record::Effect(ref effect) if self.setup.is_debugged => self.watched_effect(effect)?,
            Record::Effect(ref effect) => self.effect(effect)?,
            Record::Release { at, digest, .. } => {
                self.arrive(at, digest, Approach::Exact)?;
                self.pass_record();
            }
            // The order of the batch has seen to it.
            Record::Acquire { .. } => {}
            Record::Waiting { at, digest, .. } => {
                self.arrive(at, digest, Approach::UntilItLeaves)?;
                if self.setup.is_debugged {
                    self.before_event(None);
                }
            }
            Record::Output { stamp, stream, length } => self.output(stamp, stream, length)?,
        }
        self.tell_record(&record, body);
        Ok(())
    }

    #[inline]
    fn event(&mut self, event: &Event) -> Result<(), Interruption> {
        let approach = match event.kind {
            EventKind::Start { registers } => {
                self.set_registers(&registers);
                self.machine.set_clock(0);
                Approach::Exact
            }
            EventKind::Signal { .. }
            | EventKind::Heartbeat { .. }
            | EventKind::Load
            | EventKind::Keyframe { .. } => Approach::Exact,
            _ => Approach::UntilItLeaves,
        };
        self.arrive(event.at, event.digest, approach)?;
        if self.setup.is_debugged {
            self.before_event(Some(event));
        }
        self.reached = event.stamp;
        match event.kind {
            EventKind::Syscall { result, .. } => self.complete_call(result),
            EventKind::Start { .. } | EventKind::Enter { .. } | EventKind::Load => {}
            EventKind::Spawn { task, space } if space == self.setup.space => {
                let parked =
                    Box::new(Parked { tick: 0, ..*self.park(Vec::new(), TaskNotes::default()) });
                self.parked.insert(task, parked);
            }
            EventKind::Spawn { space, .. } => self.fork(space)?,
            EventKind::Instruction { length, .. } => self.skip(length),
            EventKind::Signal { .. } => self.machine.tick(),
            EventKind::Heartbeat { .. } => self.channel.send(&Report::Reached(self.reached)),
            EventKind::Exit { .. } => self.has_exited = true,
            EventKind::Keyframe { id } => self.compare_with_keyframe(id)?,
        }
        self.events += 1;
        Ok(())
    }

    pub fn skip(&mut self, length: u8) {
        let registers = self.machine.registers_mut();
        registers.pc = registers.pc.wrapping_add(length.into());
    }

    pub fn set_registers(&mut self, registers: &Registers) {
        *self.machine.registers_mut() = *registers;
        self.machine.registers_mut().set_flags(registers.flags);
    }

    fn output(&mut self, stamp: Stamp, stream: Stream, length: u64) -> Result<(), Interruption> {
        self.reached = stamp;
        let staged = core::mem::take(&mut self.staged);
        let written = staged
            .get(..length as usize)
            .ok_or(Interruption::Damaged("output was never staged"))?;
        for bytes in written.chunks(MAX_OUTPUT) {
            if self.setup.is_debugged {
                self.tell_output(stream, bytes);
            } else {
                self.channel.queue(&Report::Output { stamp, task: self.current, stream, bytes });
            }
        }
        self.staged = staged;
        self.staged.clear();
        Ok(())
    }

    fn fork(&mut self, space: SpaceId) -> Result<(), Interruption> {
        let Some((socket, _)) =
            self.channel.ask_for_descriptor(&Report::Fork { stamp: self.reached, space })
        else {
            return Ok(());
        };
        let child = self.fork_onto(socket);
        if child != 0 {
            channel::close(socket);
            if child < 0 {
                return Err(Interruption::Unsupported(
                    "it cannot make another process; check `ulimit -u` and free memory",
                ));
            }
            self.channel.send(&Report::Forked(child as i32));
            return Ok(());
        }

        self.setup = receive_setup(&mut self.channel);
        (self.current, self.events) = (self.setup.first_task, 0);
        // Freeing them would copy a page for each, and every vfork child that called exec is one.
        core::mem::forget(core::mem::take(&mut self.parked));
        if self.setup.is_debugged {
            self.begin_session();
        }
        Err(Interruption::Forked)
    }

    /// Returns what `fork` does. The child talks over `socket`.
    pub fn fork_onto(&mut self, socket: u64) -> i64 {
        // SAFETY: the child goes on with a copy of everything.
        let child = unsafe { sys::call(libc::SYS_clone, [sandbox::FORK_FLAGS]) };
        if child == 0 {
            sandbox::die_with_supervisor();
            self.channel.switch_to(socket);
        }
        child
    }
}
