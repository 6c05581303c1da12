//! Picks the inputs out of the records.

use super::environment::FirstStack;
use super::{Inputs, peers};
use crate::merge::Visitor;
use retake_trace_format::index::{Birth, Origin, Task};
use retake_trace_format::record::{Call, Effect, EventKind, Record};
use retake_trace_format::{Gpr, Position, SpaceId, TaskId, Trace, TraceError};
use std::collections::HashMap;
use std::rc::Rc;

const PATH_LIMIT: usize = libc::PATH_MAX as usize;
/// How many descriptors have their paths remembered, over all processes.
const DESCRIPTOR_LIMIT: usize = 1 << 14;
/// Stands for a folder that is not known.
const UNKNOWN: &[u8] = b"?";

pub struct Scan<'a> {
    pub inputs: Inputs,
    trace: &'a Trace,
    /// The calls of interest that were entered and have not been noted.
    calls: HashMap<TaskId, Pending>,
    /// The task of the latest record. Its effects are complete when another kind of record comes.
    latest: Option<&'a Task>,
    stack: Option<FirstStack>,
    /// By process id, and then by descriptor. `AT_FDCWD` has the working folder.
    paths: HashMap<u32, HashMap<i32, Rc<[u8]>>>,
    descriptors: usize,
}

struct Pending {
    call: Call,
    at: Position,
    /// Which argument points to the path or address.
    index: usize,
    name: Option<Vec<u8>>,
    result: Option<i64>,
}

fn naming_argument(call: Call) -> Option<usize> {
    match i64::from(call.number) {
        libc::SYS_open | libc::SYS_creat | libc::SYS_chdir => Some(0),
        libc::SYS_openat | libc::SYS_openat2 | libc::SYS_bind | libc::SYS_connect => Some(1),
        libc::SYS_accept | libc::SYS_accept4 | libc::SYS_getpeername => Some(1),
        libc::SYS_sendto | libc::SYS_recvfrom => Some(4),
        _ => None,
    }
}

impl Visitor for Scan<'_> {
    type Error = TraceError;

    fn record(&mut self, id: TaskId, record: &Record<'_>) -> Result<(), TraceError> {
        if let Record::Effect(effect) = record {
            self.add_effect(id, effect);
            return Ok(());
        }
        self.settle();
        let Some(task) = self.trace.task(id) else { return Ok(()) };
        self.latest = Some(task);
        match *record {
            Record::Waiting { at, call, .. } => self.enter(id, call, at),
            Record::Event(event) => match event.kind {
                EventKind::Enter { call } => self.enter(id, call, event.at),
                EventKind::Syscall { call, result } => {
                    self.enter(id, call, event.at);
                    self.calls.entry(id).and_modify(|it| it.result = Some(result));
                    self.follow_descriptors(task.pid, call, result);
                }
                EventKind::Start { registers } => self.start(task, registers[Gpr::Rsp]),
                EventKind::Exit { group: true, .. } => self.forget(task.pid),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn end_of_space(&mut self, space: SpaceId) -> Result<(), TraceError> {
        self.settle();
        let trace = self.trace;
        let ended =
            |id: &TaskId, _: &mut Pending| trace.task(*id).is_none_or(|it| it.space == space);
        // A connection that hangs is a peer all the same.
        for (_, pending) in self.calls.extract_if(ended) {
            if i64::from(pending.call.number) == libc::SYS_connect
                && let Some(address) = pending.name.as_deref().and_then(peers::address)
            {
                self.inputs.peers.add(&address, &["tried"]);
            }
        }
        Ok(())
    }
}

impl<'a> Scan<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let (inputs, calls, paths) = Default::default();
        Self { inputs, trace, calls, latest: None, stack: None, paths, descriptors: 0 }
    }

    fn start(&mut self, task: &Task, stack_pointer: u64) {
        let space = self.trace.space(task.space).filter(|space| space.first_task == task.id);
        if space.is_some_and(|space| matches!(space.origin, Origin::Exec { .. })) {
            self.stack = Some(FirstStack::new(stack_pointer));
        }
        let folder = match task.birth {
            Birth::Root => Some(self.trace.header().working_folder[..].into()),
            Birth::Process { creator } => {
                self.trace.task(creator).and_then(|it| self.path_of(it.pid, libc::AT_FDCWD))
            }
            Birth::Exec { .. } => self.path_of(task.pid, libc::AT_FDCWD),
            Birth::Thread { .. } => return,
        };
        self.forget(task.pid);
        self.set_path(task.pid, libc::AT_FDCWD, folder);
    }

    /// One call may log its entry, a wait and its return.
    fn enter(&mut self, id: TaskId, call: Call, at: Position) {
        let Some(index) = naming_argument(call) else {
            self.calls.remove(&id);
            return;
        };
        if self.calls.get(&id).is_none_or(|pending| pending.at != at) {
            self.calls.insert(id, Pending { call, at, index, name: None, result: None });
        }
    }

    fn add_effect(&mut self, id: TaskId, effect: &Effect<'_>) {
        if let (Some(stack), Effect::Write { address, bytes }) = (&mut self.stack, effect) {
            return stack.write(*address, bytes);
        }
        let Some(Pending { call, index, name, .. }) = self.calls.get_mut(&id) else { return };
        let bytes = match *effect {
            Effect::Argument { index: found, bytes } if usize::from(found) == *index => bytes,
            Effect::Write { address, bytes } if address == call.arguments[*index] => bytes,
            _ => return,
        };
        name.get_or_insert_with(|| bytes[..bytes.len().min(PATH_LIMIT)].into());
    }

    /// Notes what the latest event and its effects amount to.
    fn settle(&mut self) {
        if let Some(stack) = self.stack.take() {
            stack.variable_names().for_each(|name| self.inputs.variables.add(name, &[]));
        }
        if let Some(task) = self.latest.take()
            && let Some(result) = self.calls.get(&task.id).and_then(|it| it.result)
            && let Some(Pending { call, name: Some(name), .. }) = self.calls.remove(&task.id)
        {
            self.note(task.pid, call, &name, result);
        }
    }

    fn note(&mut self, pid: u32, call: Call, name: &[u8], result: i64) {
        let [first, second, third, ..] = call.arguments;
        let mut peer = |how| {
            peers::address(name).inspect(|address| self.inputs.peers.add(address, &[how]));
        };
        match i64::from(call.number) {
            libc::SYS_connect if result < 0 => peer("tried"),
            _ if result < 0 => {}
            libc::SYS_connect | libc::SYS_getpeername => peer("connected"),
            libc::SYS_accept | libc::SYS_accept4 => peer("accepted"),
            libc::SYS_bind => peer("bound"),
            libc::SYS_sendto => peer("sent"),
            libc::SYS_recvfrom => peer("received"),
            libc::SYS_chdir => {
                let folder = self.resolve(pid, libc::AT_FDCWD, name);
                self.set_path(pid, libc::AT_FDCWD, Some(folder));
            }
            number => {
                let (folder, flags) = match number {
                    libc::SYS_open => (libc::AT_FDCWD, Some(second as i32)),
                    libc::SYS_creat => (libc::AT_FDCWD, Some(libc::O_WRONLY)),
                    libc::SYS_openat => (first as i32, Some(third as i32)),
                    // The flags of `openat2` are not in the log.
                    _ => (first as i32, None),
                };
                let uses: &[_] = match flags.map(|it| it & (libc::O_ACCMODE | libc::O_PATH)) {
                    Some(libc::O_RDONLY) => &["read"],
                    Some(libc::O_WRONLY) => &["written"],
                    Some(libc::O_RDWR) => &["read", "written"],
                    _ => &["opened"],
                };
                let path = self.resolve(pid, folder, name);
                self.inputs.files.add(&path, uses);
                self.set_path(pid, result as i32, Some(path));
            }
        }
    }

    fn follow_descriptors(&mut self, pid: u32, call: Call, result: i64) {
        let (fd, command) = (call.arguments[0] as i32, call.arguments[1] as i32);
        let copy = match i64::from(call.number) {
            libc::SYS_close => return self.set_path(pid, fd, None),
            _ if result < 0 => return,
            libc::SYS_fchdir => libc::AT_FDCWD,
            libc::SYS_dup | libc::SYS_dup2 | libc::SYS_dup3 => result as i32,
            libc::SYS_fcntl if [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&command) => {
                result as i32
            }
            _ => return,
        };
        self.set_path(pid, copy, self.path_of(pid, fd));
    }

    fn resolve(&self, pid: u32, folder: i32, name: &[u8]) -> Rc<[u8]> {
        if name.starts_with(b"/") {
            return name.into();
        }
        let folder = self.path_of(pid, folder).filter(|it| it.len() < PATH_LIMIT);
        let mut path = Vec::from(folder.as_deref().unwrap_or(UNKNOWN));
        for part in name.split(|byte| *byte == b'/').filter(|it| !matches!(it, [] | [b'.'])) {
            path.extend((!path.ends_with(b"/")).then_some(b'/').iter().chain(part));
        }
        path.into()
    }

    fn path_of(&self, pid: u32, fd: i32) -> Option<Rc<[u8]>> {
        self.paths.get(&pid)?.get(&fd).cloned()
    }

    fn set_path(&mut self, pid: u32, fd: i32, path: Option<Rc<[u8]>>) {
        let paths = self.paths.entry(pid).or_default();
        self.descriptors -= usize::from(paths.remove(&fd).is_some());
        if let Some(path) = path.filter(|_| self.descriptors < DESCRIPTOR_LIMIT) {
            paths.insert(fd, path);
            self.descriptors += 1;
        }
    }

    fn forget(&mut self, pid: u32) {
        self.descriptors -= self.paths.remove(&pid).map_or(0, |paths| paths.len());
    }
}
