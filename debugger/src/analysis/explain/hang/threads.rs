//! Tells what kind of wait a thread is in, from its system call and its library's frames.

use super::locks::Lock;
use super::{Scene, Wait};
use crate::Error;
use crate::analysis::explain::sites::{Site, listed};
use crate::analysis::explain::{Claim, Inquiry};
use crate::waits::{Occupation, name_of_call};
use retake_trace_format::TaskId;
use retake_trace_format::index::Birth;
use retake_trace_format::record::Call;

/// Of those whose stacks or waits differ.
const MAX_THREADS: usize = 32;
/// Threads that agree in this many frames are taken to be of one pool.
const COMPARED_FRAMES: usize = 24;
/// A call with a time limit is part of a loop once this many have come to nothing.
const LEAST_ROUNDS: u64 = 3;
const EXECUTORS: [&str; 10] = [
    "tokio::runtime",
    "async_io::",
    "async_executor",
    "futures_executor",
    "futures_lite::future::block_on",
    "uv__io_poll",
    "uv_run",
    "asio::",
    "event_base_loop",
    "g_main_",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Primitive {
    Lock(Lock),
    Condition,
    Semaphore,
    Barrier,
    Other,
}

/// By parts of the names of functions. The innermost frame that has any decides.
const PRIMITIVES: [(&str, Primitive); 18] = [
    ("pthread_rwlock", Primitive::Lock(Lock::Shared)),
    ("rwlock::", Primitive::Lock(Lock::RustShared)),
    ("pthread_mutex", Primitive::Lock(Lock::Mutex)),
    ("mutex::futex", Primitive::Lock(Lock::Mutex)),
    ("futex_mutex", Primitive::Lock(Lock::Mutex)),
    ("Mutex::lock_contended", Primitive::Lock(Lock::Mutex)),
    ("lll_lock_wait_private", Primitive::Lock(Lock::Internal)),
    ("pthread_once", Primitive::Lock(Lock::Once)),
    ("__cxa_guard_acquire", Primitive::Lock(Lock::Once)),
    ("once::", Primitive::Lock(Lock::Once)),
    ("pthread_cond", Primitive::Condition),
    ("condvar::", Primitive::Condition),
    ("condition_variable", Primitive::Condition),
    ("sem_wait", Primitive::Semaphore),
    ("sem_timedwait", Primitive::Semaphore),
    ("sem_clockwait", Primitive::Semaphore),
    ("__atomic_semaphore", Primitive::Semaphore),
    ("pthread_barrier", Primitive::Barrier),
];

fn primitive(site: &Site) -> Primitive {
    let of = |name: &String| PRIMITIVES.iter().find(|(part, _)| name.contains(part));
    site.library.iter().find_map(of).map_or(Primitive::Other, |(_, it)| *it)
}

fn has_time_limit(call: Call) -> bool {
    let arguments = call.arguments;
    match i64::from(call.number) {
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_sched_yield => true,
        libc::SYS_futex => arguments[3] != 0,
        libc::SYS_poll => arguments[2] as i32 >= 0,
        libc::SYS_ppoll => arguments[2] != 0,
        libc::SYS_select | libc::SYS_pselect6 => arguments[4] != 0,
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => arguments[3] as i32 >= 0,
        libc::SYS_wait4 => arguments[2] as i32 & libc::WNOHANG != 0,
        _ => false,
    }
}

impl<'a> Inquiry<'_, 'a> {
    /// The session stands at the hang.
    pub(super) fn waits_in(
        &mut self,
        scene: &Scene<'_, 'a>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Wait>, Error> {
        let mut groups: Vec<(Vec<u64>, Vec<TaskId>)> = Vec::new();
        for &task in &scene.alive {
            let call = scene.waits.occupation(task).and_then(|it| it.call);
            let mut key = vec![call.map_or(task.0.into(), |(call, _)| call.arguments[0])];
            for depth in 0..COMPARED_FRAMES {
                key.extend(self.session.physical_frame(task, depth)?.map(|it| it.pc));
            }
            match groups.iter_mut().find(|(other, _)| *other == key) {
                Some((_, tasks)) => tasks.push(task),
                None => groups.push((key, vec![task])),
            }
        }
        if groups.len() > MAX_THREADS {
            notes.push(format!("Only {MAX_THREADS} different waits of a process were looked at."));
        }
        let mut waits = Vec::new();
        for (_, tasks) in groups.iter().take(MAX_THREADS) {
            self.stage("following the waits");
            let occupation = scene.waits.occupation(tasks[0]);
            let wait = self.wait_of(scene, tasks[0], occupation)?;
            waits.push(wait.with_twins(&tasks[1..]));
        }
        Ok(waits)
    }

    fn wait_of(
        &mut self,
        scene: &Scene<'_, 'a>,
        task: TaskId,
        occupation: Option<Occupation>,
    ) -> Result<Wait, Error> {
        let Some((occupation, (call, entry))) = occupation.and_then(|it| Some((it, it.call?)))
        else {
            return self.loop_of(scene, task, occupation);
        };
        match self.go_to(entry) {
            Err(Error::BeforeHistory { start, .. }) => self.go_to(start)?,
            other => other?,
        }
        let (entry, site) = (self.place(), self.site_of(task)?);
        let number = i64::from(call.number);
        let is_epoll = matches!(number, libc::SYS_epoll_wait | libc::SYS_epoll_pwait);
        let is_parked = matches!(primitive(&site), Primitive::Condition | Primitive::Other);
        if is_epoll || (is_parked && site.is_within(&EXECUTORS)) {
            let text = "is idle in an async executor or event loop";
            return Ok(Wait { is_idle_executor: true, ..Wait::new(site, text) });
        } else if has_time_limit(call)
            && occupation.idle_calls >= LEAST_ROUNDS
            && occupation.idle_seconds > 2.0 * occupation.seconds
        {
            return self.loop_of(scene, task, Some(occupation));
        }
        let [first, _, third, ..] = call.arguments;
        match number {
            libc::SYS_futex => {}
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => {
                return Ok(Wait::new(site, "sleeps"));
            }
            libc::SYS_pause | libc::SYS_rt_sigsuspend => {
                return self.signal_wait(scene, site, entry);
            }
            libc::SYS_wait4 | libc::SYS_waitid => return self.child_wait(scene, site, call),
            _ => {
                let plain =
                    Wait::new(site, format!("waits in the system call {}", name_of_call(call)));
                return self.pipe_wait(scene, plain, call, entry);
            }
        }
        let trace = self.session.debugger.trace();
        let has_tid = |it: &&TaskId| trace.task(**it).is_some_and(|it| u64::from(it.tid) == third);
        match (primitive(&site), scene.alive.iter().find(has_tid)) {
            (Primitive::Lock(lock), _) => self.lock_wait(scene, site, entry, lock, first),
            (Primitive::Condition, _) => self.condition_wait(scene, site, entry, first),
            (Primitive::Semaphore, _) => self.semaphore_wait(scene, site, first),
            (Primitive::Barrier, _) => self.barrier_wait(scene, site, first),
            // The kernel clears a thread's id in memory when it ends.
            (Primitive::Other, Some(joined)) => Ok(self.join(site, vec![*joined])),
            _ if site.is_within(&["thread::scoped::scope"]) => {
                let is_child = |it: &&TaskId| {
                    trace.task(**it).is_some_and(|it| it.birth == Birth::Thread { creator: task })
                };
                Ok(self.join(site, scene.alive.iter().filter(is_child).copied().collect()))
            }
            _ => self.other_wait(scene, site, entry, first),
        }
    }

    fn join(&self, site: Site, on: Vec<TaskId>) -> Wait {
        let actors: Vec<_> = on.iter().map(|it| self.actor(*it)).collect();
        Wait { on, ..Wait::new(site, format!("waits for {} to end", listed(&actors))) }
    }

    /// The last words of those that ended last, for a wait that any of them could have answered.
    pub(super) fn last_to_leave(&mut self, scene: &Scene<'_, 'a>) -> Result<Vec<Claim>, Error> {
        const ASKED: usize = 6;
        let ended = scene.process.tasks.iter().rev().filter_map(|it| scene.waits.exit_of(*it));
        let mut all: Vec<Vec<Claim>> = Vec::new();
        for exit in ended.take(ASKED) {
            all.push(self.last_words(scene.process, exit)?);
        }
        // The odd one out of a pool is the likeliest to have gone wrong.
        let line = |claims: &[Claim]| claims.first().and_then(|it| it.line.clone());
        let lines: Vec<_> = all.iter().map(|it| line(it)).collect();
        all.sort_by_key(|it| {
            let has_panicked = it.first().is_some_and(|it| it.values.is_some());
            (!has_panicked, lines.iter().filter(|other| **other == line(it)).count())
        });
        let mut claims: Vec<Claim> = Vec::new();
        for claim in all.into_iter().flatten() {
            if claims.iter().all(|it| it.line != claim.line) {
                claims.push(claim);
            }
        }
        claims.truncate(4);
        Ok(claims)
    }
}
