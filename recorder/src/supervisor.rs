//! Follows the command's threads and processes from launch until they end or are let go.

mod keyframes;

use crate::chaos::Director;
use crate::drain::Drain;
use crate::exec::{self, Loader, Problem};
use crate::job_control::JobControl;
use crate::keyframes::{Archive, Retention, Twins};
use crate::leak_check::LeakCheckers;
use crate::librarian::Librarian;
use crate::notices::Notices;
use crate::segment::{Segment, SlotIndex, futex_wake};
use crate::snapshots::Snapshots;
use crate::{Error, Options, Outcome, environment, requests, unrecorded};
use anyhow::{Context, anyhow};
use retake_record_runtime::protocol::{Inherited, Newborn, Settings};
use retake_trace_format::cpu::Features;
use retake_trace_format::index::{self, Birth, Ending, Entry, Header, Origin};
use retake_trace_format::{SnapshotCache, SpaceId, Stamp, TaskId, TraceWriter};
use retake_tracee::{Cause, Event, SignalState, Status, Stopped, Tid, Tracing};
use retake_translations::Store;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::Ordering;
use std::time::Duration;

/// A child reports long before this many other tasks have ended after its creator.
const REMEMBERED_CREATORS: usize = 1 << 14;

/// A traced thread that runs under the runtime.
#[derive(Clone, Copy)]
struct Live {
    task: TaskId,
    space: SpaceId,
    slot: SlotIndex,
    pid: u32,
    is_stopped: bool,
    /// It has exited, and is reported only when the rest of its process has.
    is_zombie: bool,
}

pub struct Supervisor<'a> {
    segment: &'a Segment,
    writer: &'a TraceWriter,
    pub snapshots: Snapshots<'a>,
    pub librarian: Option<&'a Librarian<'a>>,
    drain: Drain<'a>,
    twins: Option<Twins<'a>>,
    loader: Loader,
    job: JobControl,
    notices: Notices,
    command: Tid,
    /// What the command inherits, until its first exec.
    before_exec: Option<Inherited>,
    status: Option<Status>,
    live: HashMap<Tid, Live>,
    /// Each task's process and space. A creator may be gone before its child reports.
    origins: HashMap<TaskId, (u32, SpaceId)>,
    /// The tasks among those that are gone, the earliest first.
    retired: VecDeque<TaskId>,
    /// A new thread and its creator each report it, in either order. These have had one report.
    awaited: HashSet<Tid>,
    unannounced: HashSet<Tid>,
    failure: Option<anyhow::Error>,
    /// The command itself cannot be recorded.
    refusal: Option<Error>,
    leak_checkers: LeakCheckers,
    has_lost_process: bool,
    /// The first such process.
    lost: Option<Tid>,
    has_timed_out: bool,
}

pub fn supervise(
    options: &Options,
    header: &Header,
    host_features: Features,
    signals: SignalState,
    inherited: Inherited,
    writer: &TraceWriter,
) -> Result<Outcome, Error> {
    let store = options.cache.as_deref().and_then(Store::open);
    let retention = Retention::new(options.history);
    let settings = Settings {
        seed: header.seed,
        shown_features: header.features,
        host_features,
        streams: environment::streams(),
        threads: options.threads,
        processors: environment::processors(),
        stores_output: options.stores_output,
        audit: options.audit,
        has_library: store.is_some(),
        takes_keyframes: retention.is_some(),
    };
    let mut segment = Segment::create(settings).context(
        "cannot create System V shared memory (check `ulimit -v`, kernel.shmmax and kernel.shmmni)",
    )?;
    options.chaos.iter().for_each(|plan| segment.set_plan(plan.for_runtime()));
    let mut launched = options.command.start(signals, Tracing::Bound)?;
    let librarian = store.map(|store| Librarian::new(&segment, store, header.features));
    let archive = retention.map(|it| Archive::new(writer, segment.shared(), it));
    std::thread::scope(|scope| {
        let cache = options.cache.as_deref().and_then(SnapshotCache::open);
        let director = options.chaos.as_ref().map(|it| Director::new(it, &segment.shared().chaos));
        let threads = Drain::start(scope, &segment, writer, archive.as_ref()).and_then(|drain| {
            Ok((drain, archive.as_ref().map(|it| Twins::start(scope, it)).transpose()?))
        });
        let (drain, twins) = (threads.inspect_err(|_| launched.tid.kill()))
            .context("cannot start a thread (check `ulimit -u` and free memory)")?;
        let _learning = librarian.as_ref().map(|librarian| librarian.start(scope));
        let mut supervisor = Supervisor {
            segment: &segment,
            writer,
            snapshots: Snapshots { writer, shared: segment.shared(), cache, director },
            librarian: librarian.as_ref(),
            drain,
            twins,
            loader: Loader::new(),
            job: JobControl::new(launched.tid, options.timeout),
            notices: Notices::new(options.warn),
            command: launched.tid,
            before_exec: Some(inherited),
            status: None,
            live: HashMap::new(),
            origins: HashMap::new(),
            retired: VecDeque::new(),
            awaited: HashSet::new(),
            unannounced: HashSet::new(),
            failure: None,
            refusal: None,
            leak_checkers: LeakCheckers::default(),
            has_lost_process: false,
            lost: None,
            has_timed_out: false,
        };
        supervisor.follow(options);
        if let Some(refusal) = supervisor.refusal.take() {
            return Err(refusal);
        } else if supervisor.before_exec.is_some() {
            // If it has not ended, the recorder has failed before its exec.
            supervisor.status.is_none().then(|| launched.tid.kill());
            return Err(match (launched.exec_error(), supervisor.status) {
                (Some(error), _) => Error::Exec(error),
                (None, Some(_)) => Error::Refused(anyhow!("it was killed before it could start")),
                (None, None) => anyhow!(
                    "cannot write the trace; free some space, or choose another place with -o"
                )
                .into(),
            });
        }
        Ok(supervisor.conclude())
    })
}

impl Supervisor<'_> {
    fn follow(&mut self, options: &Options) {
        loop {
            if self.job.time_runs_out() {
                self.time_out(options.timeout.unwrap_or_default());
            }
            self.collect_keyframes();
            if let Some(event) = retake_tracee::poll() {
                self.handle(event);
                if self.status.is_some() && !options.wait && !self.has_timed_out {
                    return;
                }
                continue;
            }
            let has_failed =
                self.failure.is_some() || self.segment.shared().let_go.load(Ordering::SeqCst);
            // It is about to exit, and must not be taken for one that ran on.
            let awaits_lost = self.lost.is_some_and(|pid| self.live.contains_key(&pid));
            let all_ended =
                self.status.is_some() && self.live.is_empty() && self.awaited.is_empty();
            if (has_failed && !awaits_lost) || all_ended || self.job.is_dismissed() {
                return;
            }
            self.sleep();
        }
    }

    /// Ends every process where it stands. None may see another go, or it would leave its hang.
    fn time_out(&mut self, timeout: Duration) {
        self.has_timed_out = true;
        self.live.keys().for_each(|tid| retake_tracee::interrupt(*tid));
        if self.status.is_none() {
            unrecorded::kill_family(self.command);
        }
        self.live.keys().for_each(|tid| tid.kill());
        let message = format!("it had not ended after {} s, and was killed", timeout.as_secs_f64());
        self.notice(index::TIMEOUT_NOTICE, self.command.0 as u32, message);
    }

    /// The runtime could not go on, and has ended a process.
    pub fn lose_process(&mut self, error: anyhow::Error) {
        (self.has_lost_process, self.failure) = (true, Some(error));
    }

    fn sleep(&mut self) {
        let all_stopped = self.awaited.is_empty()
            && self.live.values().all(|live| live.is_stopped || live.is_zombie);
        self.job.sleep(|tid| self.live.contains_key(&tid), all_stopped);
    }

    pub fn fail(&mut self, error: anyhow::Error) {
        self.failure.get_or_insert(error);
    }

    fn check_write(&mut self, result: std::io::Result<()>) {
        if let Err(error) = result {
            self.fail(anyhow!("cannot write the trace: {}", crate::with_remedy(&error)));
        }
    }

    pub fn append(&mut self, entry: &Entry) {
        self.check_write(self.writer.append(entry));
    }

    pub fn notice(&mut self, kind: &str, pid: u32, message: String) {
        let result = self.notices.add(self.writer, kind, pid, message);
        self.check_write(result);
    }

    pub fn leader_exits(&mut self, tid: Tid) {
        self.live.entry(tid).and_modify(|live| live.is_zombie = true);
    }

    fn handle(&mut self, event: Event) {
        let (mut tracee, cause) = match event {
            Event::Ended(tid, status) => return self.ended(tid, status),
            Event::Stopped(tracee, _) if self.has_timed_out => return tracee.kill(),
            Event::Stopped(tracee, Cause::Exec) => return self.exec(tracee),
            Event::Stopped(tracee, cause) => (tracee, cause),
        };
        let tid = tracee.tid();
        if !self.live.contains_key(&tid) && tid != self.command && !self.is_twin(tid) {
            self.first_report(tid);
            if self.adopt(&mut tracee).is_none() {
                tracee.detach(0);
                return;
            }
        }
        if self.is_twin(tid) {
            return self.twin_stopped(tracee, cause);
        }
        let live = self.live.get_mut(&tid).map(|live| {
            live.is_stopped = matches!(cause, Cause::JobControl(_));
            *live
        });
        let is_command =
            live.is_some_and(|live| live.pid == self.command.0 as u32) && self.status.is_none();
        match (cause, live) {
            (Cause::Signal(libc::SIGTRAP), Some(live)) if requests::is_request(&tracee) => {
                // It can fail only if the process is dying, or asks nonsense.
                let _ = self.answer(&mut tracee, live.pid);
                self.lost = self.lost.or(self.has_lost_process.then_some(Tid(live.pid as i32)));
                tracee.resume(0);
            }
            (Cause::Signal(signal), _) => {
                if let Some(live) = live {
                    self.segment.slot(live.slot).signals_seen.fetch_add(1, Ordering::SeqCst);
                }
                if is_command && let Ok(info) = tracee.signal_info() {
                    self.job.saw(&info);
                }
                tracee.resume(signal);
            }
            (Cause::JobControl(signal), _) => {
                if let Some(live) = live {
                    self.segment.lend_outputs(live.task, live.slot, &tracee);
                    self.notices.process_stopped(live.pid);
                }
                if is_command {
                    self.job.command_stopped(signal);
                }
                tracee.listen();
            }
            (Cause::Cloned, _) => {
                self.announce_child(&tracee);
                tracee.resume(0);
            }
            (Cause::Attention | Cause::Exec, _) => {
                if let Some(live) = live {
                    self.segment.return_outputs(live.task, live.slot);
                }
                if is_command {
                    self.job.command_continued();
                }
                tracee.resume(0);
            }
        }
    }

    fn announce_child(&mut self, creator: &Stopped) {
        if let Ok(child) = creator.other_thread()
            && !self.unannounced.remove(&child)
        {
            self.awaited.insert(child);
        }
    }

    fn first_report(&mut self, child: Tid) {
        if !self.awaited.remove(&child) {
            self.unannounced.insert(child);
        }
    }

    fn reserve_slot(&mut self) -> Option<SlotIndex> {
        let slot = self.drain.reserve();
        if slot.is_none() {
            self.fail(anyhow!(
                "more than {} threads were alive at once, which is Retake's limit",
                self.segment.slots
            ));
        }
        slot
    }

    /// Gives a new thread or process its slot.
    fn adopt(&mut self, tracee: &mut Stopped) -> Option<()> {
        let mut registers = tracee.registers().ok()?;
        let Newborn { task, space, creator, is_thread } =
            Newborn::unpack([registers.r12, registers.r13]);
        if task == Newborn::TWIN {
            return self.twins.as_mut().map(|twins| twins.adopt(tracee.tid(), creator));
        }
        let Some(slot) = self.reserve_slot() else {
            // It must not run unlogged beside others that are still logged.
            self.segment.shared().let_go.store(true, Ordering::SeqCst);
            return None;
        };
        let &(parent_pid, parent_space) = self.origins.get(&creator)?;
        if space != parent_space {
            let origin = Origin::Fork { parent: parent_space, stamp: Stamp(registers.r15) };
            self.found(index::Space { id: space, first_task: task, origin });
        }
        let tid = tracee.tid();
        let (pid, birth) = if is_thread {
            (parent_pid, Birth::Thread { creator })
        } else {
            (tid.0 as u32, Birth::Process { creator })
        };
        self.enrol(index::Task { id: task, space, pid, tid: tid.0 as u32, birth }, slot);
        registers.r14 = slot.number();
        let _ = tracee.set_registers(&registers);
        Some(())
    }

    fn enrol(&mut self, entry: index::Task, slot: SlotIndex) {
        let index::Task { id: task, space, pid, tid, .. } = entry;
        self.append(&Entry::Task(entry));
        self.twins.as_ref().inspect(|it| it.archive.retention().add_task(space, task));
        self.drain.attach(slot, space, task);
        self.origins.insert(task, (pid, space));
        self.live.insert(
            Tid(tid as i32),
            Live { task, space, slot, pid, is_stopped: false, is_zombie: false },
        );
    }

    fn retire(&mut self, live: Live) {
        self.segment.shared().unlock_outputs(live.task, futex_wake);
        self.twins.iter_mut().for_each(|twins| twins.revoke(live.task));
        self.drain.retire(live.slot);
        self.retired.push_back(live.task);
        if self.retired.len() > REMEMBERED_CREATORS {
            self.retired.pop_front().and_then(|task| self.origins.remove(&task));
        }
    }

    fn ended(&mut self, tid: Tid, status: Status) {
        if self.twins.as_mut().is_some_and(|twins| twins.ended(tid)) {
            return;
        }
        let is_command = tid == self.command && self.status.is_none();
        if is_command {
            self.status = Some(status);
            self.job.command_ended();
        }
        let Some(live) = self.live.remove(&tid) else {
            return if !is_command {
                self.first_report(tid)
            };
        };
        self.retire(live);
        if live.pid == tid.0 as u32 {
            let ending = match status {
                Status::Exited(status) => Ending::Exited { status },
                Status::Signalled { signal, core_dumped } => {
                    Ending::Signalled { signal, core_dumped }
                }
            };
            self.append(&Entry::Ended { task: live.task, ending });
            self.twins.as_ref().inspect(|twins| twins.process_ended(live.pid));
        }
    }

    /// The caller of an exec takes over its process's id, and the first thread vanishes unreported.
    fn take_caller(&mut self, tracee: &Stopped) -> Option<Live> {
        let caller = self.live.remove(&tracee.other_thread().ok()?);
        if let Some(leader) = self.live.remove(&tracee.tid()) {
            self.retire(leader);
        }
        caller
    }

    fn exec(&mut self, mut tracee: Stopped) {
        let tid = tracee.tid();
        let caller = self.take_caller(&tracee);
        if caller.is_none() && self.before_exec.is_none() {
            return tracee.resume(0);
        }
        let executable = exec::executable(tid);
        let name = String::from_utf8_lossy(&executable);
        if let Some(switch) = self.leak_checkers.switch_for(tid)
            && tracee.prepare_exec(&exec::path_for_repeat(&tracee), &[], Some(&switch)).is_ok()
        {
            let message = format!(
                "LeakSanitizer cannot run in a recording, so {name} was not checked for leaks"
            );
            self.notice("leak-check-off", tid.0 as u32, message);
            self.live.extend(caller.map(|caller| (tid, caller)));
            return tracee.resume(0);
        }
        let problem = self.start_runtime(&mut tracee, caller, &executable).err();
        let is_its_own = matches!(problem, Some(Problem::Unrecordable(_) | Problem::Privileged(_)));
        let reason = match (problem, caller) {
            (Some(Problem::Gone), Some(caller)) => {
                // Its death is still to be reported, and belongs to what it was.
                self.live.insert(tid, caller);
                return;
            }
            (None | Some(Problem::Gone), _) => None,
            (Some(Problem::Unrecordable(reason) | Problem::Hindered(reason)), _) => Some(reason),
            (Some(Problem::Privileged(why)), _) => {
                let _ = tracee.prepare_exec(&executable, &[], None);
                Some(format!("{why}, and would lose its privileges if it were recorded"))
            }
            (Some(Problem::Write(error)), _) => {
                let reason =
                    format!("cannot be stored in the trace: {}", crate::with_remedy(&error));
                self.check_write(Err(error));
                Some(reason)
            }
        };
        match (reason, caller) {
            (None, _) => tracee.resume(0),
            (Some(reason), None) => {
                let kind = if is_its_own { Error::Refused } else { Error::Recorder };
                self.refusal = Some(kind(anyhow!("{name} {reason}")));
                tracee.kill();
            }
            (Some(reason), Some(caller)) => {
                self.notice(
                    "unrecorded-program",
                    caller.pid,
                    format!("{name} {reason}; it ran unrecorded"),
                );
                self.append(&Entry::Ended { task: caller.task, ending: Ending::LetGo });
                tracee.detach(0);
            }
        }
        if let Some(caller) = caller {
            self.retire(caller);
        }
    }

    fn start_runtime(
        &mut self,
        tracee: &mut Stopped,
        caller: Option<Live>,
        executable: &[u8],
    ) -> Result<(), Problem> {
        let (shared, tid) = (self.segment.shared(), tracee.tid());
        let slot = self
            .reserve_slot()
            .ok_or(Problem::Unrecordable("found no room in the recorder".into()))?;
        // SAFETY: the new slot has no task yet, and the caller's task no longer exists.
        let (boot, old) = unsafe {
            (
                &mut *self.segment.slot(slot).boot.get(),
                caller.map(|it| &*self.segment.slot(it.slot).boot.get()),
            )
        };
        boot.inherited = old.map(|old| old.inherited).or(self.before_exec).unwrap_or_default();
        let words = boot.inherited.filter_words.min(boot.filters.len());
        if let Some(old) = old {
            boot.filters[..words].copy_from_slice(&old.filters[..words]);
        }
        let arguments = tid.words("cmdline");
        if let Err(problem) =
            self.loader.load(tracee, boot, slot.number(), self.segment, &self.snapshots)
        {
            self.drain.unreserve(slot);
            return Err(problem);
        }
        self.before_exec = None;
        let (task, space, stamp) = (shared.new_task(), shared.new_space(), shared.draw_stamp());
        (boot.task, boot.space, boot.stamp) = (task, space, stamp);
        let origin = Origin::Exec { stamp, executable: executable.to_vec(), arguments };
        self.found(index::Space { id: space, first_task: task, origin });
        let birth = caller.map_or(Birth::Root, |caller| Birth::Exec { caller: caller.task });
        self.enrol(
            index::Task { id: task, space, pid: tid.0 as u32, tid: tid.0 as u32, birth },
            slot,
        );
        Ok(())
    }

    /// Closes the trace, lets go of whatever still runs, and waits for the command.
    fn conclude(mut self) -> Outcome {
        self.segment.shared().let_go.store(true, Ordering::SeqCst);
        self.twins.iter_mut().for_each(Twins::finish);
        let drained = self.drain.finish();
        let is_whole = drained.is_ok();
        self.check_write(drained);
        let mut survivors: Vec<_> = self.live.values().map(|live| (live.pid, live.task)).collect();
        survivors.sort_unstable();
        survivors.dedup_by_key(|(pid, _)| *pid);
        let failure = self.failure.as_ref().map(|failure| format!("{failure:#}"));
        for (pid, task) in survivors {
            self.append(&Entry::Ended { task, ending: Ending::LetGo });
            let name = String::from_utf8_lossy(&exec::executable(Tid(pid as i32))).into_owned();
            self.notice("let-go", pid, match &failure {
                Some(failure) => format!("{name} ran on unrecorded: {failure}"),
                None => format!("{name} outlived the command and ran on unrecorded; --wait records it to its end"),
            });
        }
        if is_whole {
            self.check_write(self.writer.close());
        }
        self.detach_all();
        let (status, was_killed) = match self.status {
            Some(status) => (status, false),
            None => unrecorded::wait(self.command, &mut self.job),
        };
        Outcome {
            trace: Some(self.writer.folder().into()),
            status,
            has_timed_out: self.has_timed_out || was_killed,
            notices: self.notices.into_vec(),
            failure: self.failure,
            has_lost_process: self.has_lost_process,
            findings: self.snapshots.director.map(Director::findings),
        }
    }

    /// Anything still traced when the supervisor exits is killed.
    fn detach_all(&mut self) {
        self.live.retain(|_, live| !live.is_zombie);
        self.live.keys().for_each(|tid| retake_tracee::interrupt(*tid));
        while !(self.live.is_empty() && self.awaited.is_empty()) {
            let tid = match retake_tracee::wait() {
                None => return,
                Some(Event::Ended(tid, status)) => {
                    self.status = self.status.or((tid == self.command).then_some(status));
                    tid
                }
                Some(Event::Stopped(tracee, cause)) => {
                    let tid = tracee.tid();
                    let signal = match cause {
                        Cause::Signal(libc::SIGTRAP) if requests::is_request(&tracee) => 0,
                        Cause::Signal(signal) => signal,
                        _ => 0,
                    };
                    if cause == Cause::Cloned {
                        self.announce_child(&tracee);
                    } else if cause == Cause::Exec
                        && let Ok(former) = tracee.other_thread()
                    {
                        self.live.remove(&former);
                    }
                    if !tracee.detach(signal) {
                        continue;
                    }
                    tid
                }
            };
            if self.live.remove(&tid).is_none() {
                self.first_report(tid);
            }
        }
    }
}
