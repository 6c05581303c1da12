//! Answers one gdb client, packet by packet.

use super::files::Sysroot;
use super::monitor::Hook;
use super::registers::Layout;
use super::wire::{self, Incoming, MAX_PACKET, Sending, hex, numbers, unhex};
use super::{motion, signals};
use crate::{messages, run};
use retake_debugger::timeline::{Moment, Stop, TaskState};
use retake_debugger::{Debugger, Error, Thread};
use retake_trace_format::TaskId;
use retake_trace_format::index::File;
use std::sync::mpsc::Receiver;

const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub enum Reply {
    Packet(Vec<u8>),
    /// The client leaves, perhaps after this last packet.
    Farewell(Option<&'static str>),
}

impl<T: Into<Vec<u8>>> From<T> for Reply {
    fn from(body: T) -> Self {
        Self::Packet(body.into())
    }
}

pub enum Refusal {
    /// An `errno`.
    Number(i32),
    Error(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub fn malformed() -> Refusal {
    Refusal::Number(libc::EINVAL)
}

pub struct Server<'d, 'a> {
    pub(super) debugger: &'d mut Debugger<'a>,
    pub(super) sending: Sending,
    pub(super) layout: Layout,
    pub(super) last_stop: Stop,
    pub(super) held: Option<motion::Held>,
    /// The thread whose registers are read.
    pub(super) general: TaskId,
    /// The thread that gdb has shown the last interest in. `bs` does not say which to step.
    pub(super) selected: TaskId,
    /// The thread that `Hc` has named.
    pub(super) resumed: Option<TaskId>,
    pub(super) points: motion::Points,
    pub(super) sysroot: Option<Sysroot>,
    pub(super) hook: Option<Hook>,
    pub(super) linked: Vec<(Vec<u8>, File)>,
    pub(super) open_files: Vec<Option<std::fs::File>>,
    pub(super) is_multiprocess: bool,
    /// gdb stays connected after `kill`, and may ask to run again.
    is_extended: bool,
    acknowledges: bool,
}

impl<'d, 'a> Server<'d, 'a> {
    pub fn new(
        debugger: &'d mut Debugger<'a>,
        stop: Stop,
        sending: Sending,
        sysroot: Option<Sysroot>,
    ) -> Self {
        Self {
            layout: Layout::new(debugger.trace().header().features.xsave_components()),
            debugger,
            sending,
            general: stop.task,
            selected: stop.task,
            resumed: None,
            last_stop: stop,
            held: None,
            points: motion::Points::default(),
            sysroot,
            hook: None,
            linked: Vec::new(),
            open_files: Vec::new(),
            is_multiprocess: false,
            is_extended: false,
            acknowledges: true,
        }
    }

    /// Returns when the client leaves.
    pub fn serve(&mut self, incoming: &Receiver<Incoming>) {
        let mut last = None;
        for message in incoming {
            let reply = match message {
                Incoming::Packet(packet) => {
                    self.acknowledge(b"+");
                    self.answer(&packet).unwrap_or_else(|refusal| self.refuse(refusal))
                }
                Incoming::Garbled if self.acknowledges => {
                    self.acknowledge(b"-");
                    continue;
                }
                Incoming::Garbled => self.refuse(malformed()),
                Incoming::Again => match last.take().filter(|_| self.acknowledges) {
                    Some(body) => Reply::Packet(body),
                    None => continue,
                },
            };
            match reply {
                Reply::Packet(body) => self.sending.packet(last.insert(body)),
                Reply::Farewell(body) => {
                    return body.into_iter().for_each(|it| self.sending.packet(it.as_bytes()));
                }
            }
        }
    }

    fn acknowledge(&self, sign: &[u8]) {
        if self.acknowledges {
            self.sending.raw(sign);
        }
    }

    fn refuse(&self, refusal: Refusal) -> Reply {
        let number = match refusal {
            Refusal::Number(number) => number,
            Refusal::Error(error) => {
                messages::error(self.explain(error));
                libc::EIO
            }
        };
        format!("E{number:02x}").into()
    }

    pub(super) fn explain(&self, error: Error) -> String {
        run::explanation(self.debugger.trace(), &error)
    }

    fn answer(&mut self, packet: &[u8]) -> Result<Reply, Refusal> {
        if let Some(request) = packet.strip_prefix(b"X") {
            let (place, data) =
                request.split_at(request.iter().position(|it| *it == b':').ok_or_else(malformed)?);
            return self.write_memory(
                str::from_utf8(place).map_err(|_| malformed())?,
                wire::unescape(&data[1..]),
            );
        }
        let packet = str::from_utf8(packet).map_err(|_| malformed())?;
        let Some((command, rest)) = packet.split_at_checked(1) else { return Ok("".into()) };
        Ok(match command {
            "?" => self.stop_reply(true)?,
            "!" => {
                self.is_extended = true;
                "OK".into()
            }
            "b" | "c" | "C" | "s" | "S" => self.resume_plainly(command, rest)?,
            "D" => Reply::Farewell(Some("OK")),
            "k" => Reply::Farewell(None),
            "g" => {
                let state = self.shown_state(self.general)?;
                (0..)
                    .map_while(|number| self.layout.read(number, &state))
                    .map(|it| hex(&it))
                    .collect::<String>()
                    .into()
            }
            "G" => self.change_registers(|layout, state| {
                let bytes = unhex(rest)?;
                let mut left = bytes.as_slice();
                for (number, size) in layout.sizes().enumerate() {
                    layout.write(number, left.split_off(..size)?, state)?;
                }
                left.is_empty().then_some(())
            })?,
            "p" => {
                let [number] = numbers(rest).ok_or_else(malformed)?;
                let state = self.shown_state(self.general)?;
                hex(&self.layout.read(number as usize, &state).ok_or_else(malformed)?).into()
            }
            "P" => self.change_registers(|layout, state| {
                let (number, value) = rest.split_once('=')?;
                layout.write(usize::from_str_radix(number, 16).ok()?, &unhex(value)?, state)
            })?,
            "m" => {
                let [address, length] = numbers(rest).ok_or_else(malformed)?;
                let bytes = self.debugger.read(address, length.min(MAX_PACKET as u64 / 2))?;
                if bytes.is_empty() && length > 0 {
                    return Err(Refusal::Number(libc::EFAULT));
                }
                hex(&bytes).into()
            }
            "M" => {
                let (place, data) = rest.split_once(':').ok_or_else(malformed)?;
                self.write_memory(place, unhex(data))?
            }
            "H" => {
                let (purpose, thread) = rest.split_at_checked(1).ok_or_else(malformed)?;
                match (purpose, self.find_thread(thread)?) {
                    ("c", task) => self.resumed = task,
                    ("g", Some(task)) => (self.general, self.selected) = (task, task),
                    ("g", None) => {}
                    _ => return Err(malformed()),
                }
                "OK".into()
            }
            "T" => {
                self.selected = self.find_thread(rest)?.unwrap_or(self.selected);
                "OK".into()
            }
            "Z" | "z" => self.change_point(command == "Z", rest)?,
            _ => self.answer_named(packet)?,
        })
    }

    fn answer_named(&mut self, packet: &str) -> Result<Reply, Refusal> {
        let (name, rest) = packet.split_once([':', ';', ',']).unwrap_or((packet, ""));
        Ok(match name {
            "QStartNoAckMode" => {
                self.acknowledges = false;
                "OK".into()
            }
            "QPassSignals" => {
                let passed = rest.split_terminator(';').map(|it| u8::from_str_radix(it, 16).ok());
                self.points.signals =
                    signals::all_except(&passed.collect::<Option<Vec<_>>>().ok_or_else(malformed)?);
                "OK".into()
            }
            "vCont?" => "vCont;c;C;s;S;r".into(),
            "vCont" => self.resume_threads(rest)?,
            "vFile" => self.file_operation(rest)?,
            "vKill" if self.is_extended => "OK".into(),
            "vKill" => Reply::Farewell(Some("OK")),
            "vRun" => self.restart()?,
            _ => self.query(name, rest)?,
        })
    }

    pub(super) fn thread_id(&self, task: TaskId) -> String {
        // A vfork child is shown as a thread of the space that it borrows.
        let (pid, tid) =
            (self.debugger.process().pid, self.debugger.trace().task(task).map_or(0, |it| it.tid));
        if self.is_multiprocess { format!("p{pid:x}.{tid:x}") } else { format!("{tid:x}") }
    }

    fn unborn(&self) -> impl Iterator<Item = &(Thread, TaskState)> {
        self.held.iter().flat_map(|held| &held.unborn)
    }

    pub(super) fn threads(&mut self) -> Result<Vec<Thread>, Error> {
        let mut threads = self.debugger.threads()?;
        threads.extend(self.unborn().map(|(thread, _)| thread.clone()));
        Ok(threads)
    }

    /// `None` stands for any thread, or all.
    pub(super) fn find_thread(&mut self, id: &str) -> Result<Option<TaskId>, Refusal> {
        let tid = id
            .strip_prefix('p')
            .map_or(id, |both| both.split_once('.').map_or("-1", |(_, tid)| tid));
        if matches!(tid, "-1" | "0") {
            return Ok(None);
        }
        let tid = u32::from_str_radix(tid, 16).map_err(|_| malformed())?;
        let thread = self.threads()?.into_iter().find(|thread| thread.task.tid == tid);
        thread.map(|thread| Some(thread.task.id)).ok_or(Refusal::Number(libc::ESRCH))
    }

    /// The moment at which `task` entered the system call that it waits in.
    pub(super) fn blocked_since(&mut self, task: TaskId) -> Result<Option<Moment>, Error> {
        if task == self.last_stop.task {
            return Ok(None);
        }
        let tasks = self.debugger.timeline.view().tasks()?;
        let Some(next) = tasks.into_iter().find(|it| it.task == task && it.events > 0) else {
            return Ok(None);
        };
        let is_call = self.debugger.read(next.position.pc, SYSCALL.len() as u64)? == SYSCALL;
        Ok(is_call.then_some(Moment { events: 0, ..next }))
    }

    /// Like the kernel, this shows a waiting thread past its `syscall`. gdb puts a breakpoint there
    /// to hear when the thread goes on.
    pub(super) fn shown_state(&mut self, task: TaskId) -> Result<TaskState, Error> {
        if let Some((_, state)) = self.unborn().find(|(thread, _)| thread.task.id == task) {
            return Ok(state.clone());
        }
        let mut state = self.debugger.state(task)?;
        if self.blocked_since(task)?.is_some_and(|it| it.position.pc == state.registers.pc) {
            state.registers.pc += SYSCALL.len() as u64;
        }
        Ok(state)
    }

    fn warn_of_scratch(&self) {
        if !self.debugger.timeline.has_scratch() {
            messages::note(
                "this changes a copy of the program; the change lasts until the next motion",
            );
        }
    }

    fn change_registers(
        &mut self,
        change: impl FnOnce(&Layout, &mut TaskState) -> Option<()>,
    ) -> Result<Reply, Refusal> {
        let before = self.shown_state(self.general)?;
        let mut state = before.clone();
        change(&self.layout, &mut state).ok_or_else(malformed)?;
        if state != before {
            self.warn_of_scratch();
            self.debugger.timeline.scratch()?.set_state(self.general, state)?;
        }
        Ok("OK".into())
    }

    fn write_memory(&mut self, place: &str, data: Option<Vec<u8>>) -> Result<Reply, Refusal> {
        let [address, length] = numbers(place).ok_or_else(malformed)?;
        let data = data.filter(|data| data.len() as u64 == length).ok_or_else(malformed)?;
        if length > 0 {
            self.warn_of_scratch();
            if !self.debugger.timeline.scratch()?.write(address, &data)? {
                return Err(Refusal::Number(libc::EFAULT));
            }
        }
        Ok("OK".into())
    }
}
