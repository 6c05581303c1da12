//! Lists what a process does to synchronise its threads, in the order of the replay.

use super::plans::{Ending, Owner, Plan, Planner};
use super::shadow::Kind;
use super::threaded_spaces;
use super::threads::Thread;
use crate::analysis::allocator::Allocator;
use crate::analysis::explain::Progress;
use crate::source::Session;
use crate::timeline::observation::{Access, Code, Observer, Run};
use crate::timeline::{Moment, Place};
use crate::{Error, Start};
use iced_x86::Instruction;
use retake_symbols::{Line, Sources};
use retake_trace_format::index::Birth;
use retake_trace_format::record::{Call, EventKind, Record};
use retake_trace_format::{Process, Range, Stamp, TaskId, Trace};
use std::collections::HashMap;
use std::ops::{ControlFlow, RangeInclusive};
use std::rc::Rc;

/// Of the operations that are visited for names. The rest have those that are known by then.
const MAX_VISITS: usize = 300;

#[derive(Clone)]
pub struct Operation {
    /// Such as "locks".
    pub verb: &'static str,
    pub object: Option<u64>,
    pub name: Option<String>,
    /// The thread that it starts or joins.
    pub other: Option<TaskId>,
    /// The user's.
    pub line: Option<Line>,
    /// The library function that that line calls, for an atomic instruction or a futex in there.
    pub through: Option<String>,
    /// Where it takes effect: a lock is taken as its call returns.
    pub moment: Moment,
    /// That of the process's last event before it.
    pub stamp: Stamp,
    /// How often the thread did it with no other operation in between.
    pub count: u64,
    /// Where it began.
    call: Moment,
    site: u32,
    block: Option<Range>,
    is_raw: bool,
}

/// What a function does when it is called, when it succeeds, and when it fails. Empty for nothing.
type Verbs = [&'static str; 3];

const FUNCTIONS: [(&str, Verbs); 12] = [
    (
        "mutex_lock mutex_trylock mutex_timedlock mutex_clocklock spin_lock spin_trylock",
        ["", "locks", "fails to lock"],
    ),
    ("mutex_unlock rwlock_unlock spin_unlock", ["unlocks", "", ""]),
    (
        "rwlock_rdlock rwlock_tryrdlock rwlock_timedrdlock rwlock_clockrdlock",
        ["", "read-locks", "fails to read-lock"],
    ),
    (
        "rwlock_wrlock rwlock_trywrlock rwlock_timedwrlock rwlock_clockwrlock",
        ["", "write-locks", "fails to write-lock"],
    ),
    ("cond_wait cond_timedwait cond_clockwait", ["waits on", "wakes from", "gives up on"]),
    ("cond_signal", ["signals", "", ""]),
    ("cond_broadcast", ["broadcasts", "", ""]),
    ("barrier_wait", ["arrives at", "passes", "passes"]),
    ("sem_wait sem_trywait sem_timedwait sem_clockwait", ["", "takes", "fails to take"]),
    ("sem_post", ["posts", "", ""]),
    ("join tryjoin_np timedjoin_np clockjoin_np", ["", JOINS, "fails to join"]),
    ("create", ["", "", ""]),
];
const JOINS: &str = "joins";

struct Strand {
    thread: Thread,
    /// The call of one of the functions, and where its return address lies.
    open: Option<(Verbs, Operation, u64)>,
}

struct Lister<'l> {
    planner: Planner,
    sources: &'l Sources,
    trace: &'l Trace,
    progress: Progress<'l>,
    allocator: Allocator,
    functions: HashMap<u64, Verbs>,
    plans: Vec<(Plan, Option<Verbs>)>,
    strands: foldhash::HashMap<TaskId, Strand>,
    list: List<'l>,
}

struct List<'l> {
    operations: Vec<Operation>,
    stamp: Stamp,
    stamps: &'l RangeInclusive<Stamp>,
    limit: usize,
    /// By their thread pointers, which are what `pthread_t` is.
    threads: HashMap<u64, TaskId>,
}

impl List<'_> {
    fn is_done(&self) -> bool {
        self.operations.len() >= self.limit || self.stamp > *self.stamps.end()
    }

    /// The thread may not have started when the call began.
    fn joined(&self, verbs: Verbs, call: &Operation) -> Option<TaskId> {
        self.threads.get(&call.object?).copied().filter(|_| verbs[1] == JOINS)
    }

    fn add(&mut self, verb: &'static str, operation: &Operation, moment: Moment) {
        if verb.is_empty() || self.is_done() || !self.stamps.contains(&self.stamp) {
            return;
        }
        let key = (verb, moment.task, operation.site, operation.object, operation.other);
        match self.operations.last_mut() {
            Some(it) if (it.verb, it.moment.task, it.site, it.object, it.other) == key => {
                it.count += 1
            }
            _ => self.operations.push(Operation {
                verb,
                moment,
                stamp: self.stamp,
                ..operation.clone()
            }),
        }
    }
}

fn operation(call: Moment, site: u32, object: Option<u64>, allocator: &Allocator) -> Operation {
    Operation {
        verb: "",
        object,
        name: None,
        other: None,
        line: None,
        through: None,
        moment: call,
        stamp: Stamp(0),
        count: 1,
        call,
        site,
        block: object.and_then(|it| allocator.heap.block_at(it)).map(|block| block.range),
        is_raw: false,
    }
}

fn new_strand() -> Strand {
    Strand { thread: Thread::new(0), open: None }
}

impl Observer for Lister<'_> {
    fn learn(&mut self, code: &Rc<Code>) {
        self.allocator.learn(code);
        let verbs = self.functions.get(&code.instructions[0].ip()).copied();
        self.plans.push((self.planner.plan(code, self.sources, false), verbs));
    }

    fn run(&mut self, run: Run<'_>) {
        let (plan, verbs) = &self.plans[run.code.id as usize];
        let Strand { thread, open } = self.strands.entry(run.task).or_insert_with(new_strand);
        let is_open =
            !self.allocator.run(run, drop) && open.is_none() && plan.owner != Owner::Linkage;
        if is_open {
            thread.context.enter(plan);
        }
        let context = thread.context;
        if is_open && !context.manner(true).is_private {
            if let (Some(verbs), Some(&[object, .., stack])) = (verbs, run.words.first_chunk::<5>())
            {
                let call =
                    operation(run.moment(0), context.caller(), Some(object), &self.allocator);
                // The loader's own locks say nothing about the program.
                let verbs =
                    if self.planner.owner_of(object) == Owner::Linkage { &[""; 3] } else { verbs };
                self.list.add(verbs[0], &call, call.moment);
                *open = Some((*verbs, call, stack));
            } else if plan.owner != Owner::Runtime || context.is_in_user_call() {
                let atomic = plan.steps.iter().filter(|it| it.cell().kind() == Kind::Atomic);
                for step in atomic.filter(|it| usize::from(it.instruction) < run.instructions) {
                    let (word, moment) =
                        (usize::from(step.word), run.moment(step.instruction.into()));
                    let verb = match (step.reads, step.cell().writes()) {
                        (_, false) => "loads",
                        (false, true) => "stores",
                        _ if step.is_conditional && run.words[word + 1] as u8 == 0 => {
                            "fails to swap"
                        }
                        _ => "updates",
                    };
                    let raw = operation(
                        moment,
                        context.site(step.site),
                        Some(run.words[word]),
                        &self.allocator,
                    );
                    self.list.add(verb, &Operation { is_raw: true, ..raw }, moment);
                }
            }
        }
        let stack = match (plan.ending, run.words.last()) {
            _ if run.instructions < run.code.instructions.len() => return,
            (Ending::Call { word, site }, _) => {
                thread.call(run.words[usize::from(word)], site);
                run.words[usize::from(word)]
            }
            (Ending::Return, Some(&stack)) => {
                thread.return_from(stack);
                stack
            }
            _ => return,
        };
        if let Some((verbs, mut call, _)) = open.take_if(|(.., own)| stack >= *own)
            && let (Ending::Return, &[.., result, _]) = (plan.ending, run.words)
        {
            call.other = self.list.joined(verbs, &call);
            let has_failed = ![0, libc::EOWNERDEAD].contains(&(result as i32));
            self.list.add(
                verbs[1 + usize::from(has_failed)],
                &call,
                run.moment(run.instructions - 1),
            );
        }
    }

    fn irregular(&mut self, _: Moment, _: &Instruction, _: &[Access]) {}

    fn record(&mut self, at: Moment, record: &Record) {
        self.allocator.record(at, record);
        let strand = self.strands.entry(at.task).or_insert_with(new_strand);
        let (context, mut other) = (strand.thread.context, None);
        let is_own_call = strand.open.is_none()
            && !context.manner(true).is_private
            && !self.allocator.is_inside(at.task);
        let futex = |call: Call, [waits, wakes]: [&'static str; 2]| {
            let verb = match call.arguments[1] as i32 & libc::FUTEX_CMD_MASK {
                _ if i64::from(call.number) != libc::SYS_futex || !is_own_call => "",
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI => waits,
                _ => wakes,
            };
            (verb, Some(call.arguments[0]))
        };
        let (verb, object) = match *record {
            Record::Waiting { call, .. } => futex(call, ["sleeps on", ""]),
            Record::Event(event) => {
                self.list.stamp = event.stamp;
                match event.kind {
                    EventKind::Syscall { call, .. } => {
                        futex(call, ["wakes from", "wakes the sleepers on"])
                    }
                    EventKind::Spawn { task, .. } => {
                        let birth = self.trace.task(task).map(|it| it.birth);
                        other = Some(task);
                        (
                            if matches!(birth, Some(Birth::Thread { .. })) { "starts" } else { "" },
                            None,
                        )
                    }
                    EventKind::Start { registers } => {
                        self.list.threads.insert(registers.fs_base, at.task);
                        return;
                    }
                    EventKind::Exit { group, .. } => {
                        self.strands.remove(&at.task);
                        (if group { "ends the process" } else { "ends" }, None)
                    }
                    _ => return,
                }
            }
            _ => return,
        };
        let event = operation(at, context.caller(), object, &self.allocator);
        self.list.add(verb, &Operation { other, is_raw: object.is_some(), ..event }, at);
    }

    fn progress(&mut self, _: Place) -> ControlFlow<()> {
        (self.progress)("replaying", 0, 0);
        if self.list.is_done() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl<'a> Session<'a> {
    /// The first `limit` within `stamps`, of each of its programs that has threads. Calls that never
    /// returned come last.
    pub fn operations_of(
        &mut self,
        process: &'a Process,
        stamps: &RangeInclusive<Stamp>,
        limit: usize,
        progress: Progress,
    ) -> Result<Vec<Operation>, Error> {
        let mut all = Vec::new();
        for space in threaded_spaces(self.debugger.trace(), process) {
            let (operations, threads) = Default::default();
            let list =
                List { operations, stamp: Stamp(0), stamps, limit: limit - all.len(), threads };
            all.extend(self.visit_briskly(process, space, |session| {
                let mut operations = session.list_operations(list, progress)?;
                progress("naming", 0, 0);
                session.name_operations(&mut operations)?;
                Ok(operations)
            })?);
        }
        Ok(all)
    }

    fn list_operations(&mut self, list: List, progress: Progress) -> Result<Vec<Operation>, Error> {
        self.jump(Start::Beginning)?;
        self.debugger.check_interrupt()?;
        let (programs, mut functions) = (self.programs_of_all_time()?, HashMap::new());
        for (names, verbs) in FUNCTIONS {
            for name in names.split(' ') {
                let name =
                    if name.starts_with("sem_") { name.into() } else { format!("pthread_{name}") };
                let symbols = programs.iter().flat_map(|program| program.symbols_named(&name));
                functions.extend(symbols.map(|symbol| (symbol.range.start, verbs)));
            }
        }
        let allocator = Allocator::new(&programs);
        let taps: Vec<_> = functions.keys().copied().chain(allocator.taps()).collect();
        let (sources, trace, planner) =
            (&self.sources, self.debugger.trace(), Planner::new(programs));
        let (plans, strands) = Default::default();
        let mut lister = Lister {
            planner,
            sources,
            trace,
            progress,
            allocator,
            functions,
            plans,
            strands,
            list,
        };
        self.debugger.timeline.observe(None, &taps, &mut lister)?;
        let mut open: Vec<_> = lister.strands.into_values().filter_map(|it| it.open).collect();
        open.sort_by_key(|(_, call, _)| call.moment.task);
        for (verbs, call, _) in open.iter().filter(|(verbs, ..)| !verbs[1].is_empty()) {
            let verb =
                if verbs[0].is_empty() { "is left waiting for" } else { "is left waiting on" };
            let other = lister.list.joined(*verbs, call);
            lister.list.add(verb, &Operation { other, ..call.clone() }, call.moment);
        }
        for operation in &mut lister.list.operations {
            operation.line = lister.planner.line_of(operation.site).cloned();
        }
        Ok(lister.list.operations)
    }

    fn name_operations(&mut self, operations: &mut [Operation]) -> Result<(), Error> {
        let is_lock = |name: &str| {
            ["pthread_", "sem_t", "mtx_t", "cnd_t"].iter().any(|start| name.starts_with(start))
        };
        // Memory may be used again for something else, and each line has its own name for a lock.
        let mut known = HashMap::new();
        for operation in operations.iter_mut().filter(|it| it.other.is_none()) {
            let Some(object) = operation.object else { continue };
            let key = (object, operation.site, operation.call.position.pc);
            if !known.contains_key(&key) && known.len() < MAX_VISITS {
                self.go_to_access(operation.call)?;
                let named =
                    self.name_address(operation.call.task, object, operation.block, &is_lock)?;
                let access = self.describe_access(super::shadow::Cell::EMPTY)?;
                let callee = access.own.checked_sub(1).filter(|_| operation.is_raw);
                let through = callee.and_then(|it| access.stack[it].function.clone());
                known.insert(key, (named.map(|it| it.text), through));
            }
            (operation.name, operation.through) = known.get(&key).cloned().unwrap_or_default();
        }
        Ok(())
    }
}
