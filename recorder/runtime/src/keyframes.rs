//! The runtime's part in a keyframe.
//!
//! One task stops the others, describes them all, and forks a **twin**, which never runs guest code.
//! The supervisor reads the twin's memory at leisure and kills it. The twin has no exit signal, so the
//! guest gets no `SIGCHLD`, and its ordinary waits pass over it.

use crate::mailbox::Mailbox;
use crate::mirrors;
use crate::protocol::{Newborn, Request};
use crate::supervisor;
use crate::task::Task;
use alloc::vec::Vec;
use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use retake_runtime::regions::Region;
use retake_runtime::sys;
use retake_runtime::vectors::{self, Saved, Vectors};
use retake_trace_format::keyframe::{State, Thread};
use retake_trace_format::record::EventKind;
use retake_trace_format::{KeyframeId, Range, SpaceId, TaskId};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub state: State,
    /// One for each region.
    pub sources: Vec<Source>,
}

/// Where to find what a replay has in a region.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// In the twin, this far from the region's own addresses.
    Frozen { distance: u64, was_writable: bool },
    /// A fork does not freeze it, as it follows a file or another process.
    Changing,
}

/// What the task that takes a keyframe needs of the others, besides their machines.
#[derive(Default)]
pub struct Resting {
    vectors: Saved,
    /// Those that the processor estimated have yet to be corrected.
    has_estimate: bool,
}

/// Returns what `clone` does. The twin gives up the descriptors, and stops until it is killed.
fn fork_twin(newborn: Newborn) -> i64 {
    let [first, second] = newborn.pack();
    let result;
    // SAFETY: the twin touches no memory and never leaves this block. It shares the table of
    // descriptors until it takes an empty one, so it never keeps a file open that the guest has closed.
    unsafe {
        asm!("syscall",
             "test rax, rax; jnz 2f",
             "mov eax, {close_range}; xor edi, edi; mov esi, -1; mov edx, {unshare}; syscall",
             "int3",
             "mov eax, {exit}; syscall",
             "2:",
             close_range = const libc::SYS_close_range,
             unshare = const libc::CLOSE_RANGE_UNSHARE,
             exit = const libc::SYS_exit,
             inlateout("rax") libc::SYS_clone => result, in("rdi") libc::CLONE_FILES as u64,
             in("rsi") 0u64, in("r12") first, in("r13") second, out("rcx") _, out("r11") _);
    }
    result
}

/// Returns what `wait4` does.
fn wait_for(twin: u64, flags: i32) -> i64 {
    // SAFETY: it takes neither a status nor usage.
    unsafe { sys::call(libc::SYS_wait4, [twin, 0, (flags | libc::__WCLONE) as u32 as u64, 0]) }
}

/// Switches off, or on again, the advice by which a fork would lack a region's contents.
fn set_fork_advice(regions: &[(Range, Region)], is_on: bool) {
    for (range, region) in regions {
        for (is_advised, advice) in [
            (region.dropped_on_fork, [libc::MADV_DOFORK, libc::MADV_DONTFORK]),
            (region.wiped_on_fork, [libc::MADV_KEEPONFORK, libc::MADV_WIPEONFORK]),
        ] {
            let arguments = [range.start, range.length, advice[usize::from(is_on)] as u64];
            // SAFETY: no contents change, and the guest cannot fork meanwhile.
            _ = is_advised && unsafe { sys::call(libc::SYS_madvise, arguments) } == 0;
        }
    }
}

impl Task {
    /// `mailbox` is its own, or that of a thread that it is about to create.
    #[inline]
    pub fn save_vectors_for(&mut self, mailbox: &Mailbox) {
        // SAFETY: others read it only while the task rests, and it does not yet.
        if let Some(resting) = unsafe { &mut *mailbox.resting.get() } {
            resting.vectors.save();
            resting.has_estimate = self.finished.is_some();
        }
    }

    /// Between two instructions, with the turn.
    #[inline]
    pub fn heed_invitation(&mut self) {
        if self.is_invited() {
            self.offer_keyframe();
        }
    }

    #[inline(always)]
    pub fn is_invited(&self) -> bool {
        self.log.0.slot().is_some_and(|slot| slot.is_invited.load(Relaxed))
    }

    #[cold]
    fn offer_keyframe(&mut self) {
        self.log.0.slot().inspect(|slot| slot.is_invited.store(false, Relaxed));
        if !supervisor::is_let_go() && self.hold_signals() {
            self.stop_the_others();
            self.reap();
            // A vfork child is about to leave, and may have done so unseen.
            let is_in_vfork =
                self.space().members.iter().any(|it| it.mailbox.watched.load(Relaxed));
            if !is_in_vfork {
                self.take_keyframe();
            }
            self.apply_mask();
        }
    }

    fn take_keyframe(&mut self) {
        if self.is_behind_on_files() {
            self.event(EventKind::Load);
            self.catch_up_with_files();
        }
        self.follow_stacks();
        let regions = self.all_regions();
        let bytes = postcard::to_allocvec(&self.describe(&regions)).expect("it is plain data");
        let arguments = [sys::input(bytes.as_slice()), bytes.len() as u64, 0];
        let Some([id, _]) = supervisor::ask(Request::Keyframe, arguments) else { return };
        self.event(EventKind::Keyframe { id: KeyframeId(id) });
        self.dismiss_twin();
        set_fork_advice(&regions, false);
        let (task, space) = (Newborn::TWIN, SpaceId::default());
        let twin = fork_twin(Newborn { task, space, creator: self.id, is_thread: false });
        set_fork_advice(&regions, true);
        match twin {
            1.. => self.space().twin = Some(twin as u64),
            _ => _ = supervisor::ask(Request::NoTwin, [twin.unsigned_abs(), 0, 0]),
        }
    }

    fn describe(&mut self, regions: &[(Range, Region)]) -> Description {
        self.save_vectors_for(self.mailbox);
        let (components, current) = (self.live_components(), self.id);
        let space = self.space();
        let members = space.members.iter().filter(|member| member.is_active());
        let threads = members.filter_map(|it| thread_of(it.id, it.mailbox, components));
        let mut state = State {
            current,
            has_native_estimates: space.engine.policy().estimates,
            threads: threads.collect(),
            regions: Vec::new(),
        };
        let mut sources = Vec::new();
        for (range, region) in regions {
            let (mapping, was_writable) = (region.mapping_at(range.start), region.was_writable);
            if mirrors::overlap(*range) {
                for mirror in mirrors::within(*range) {
                    state.regions.push((mirror.range, crate::mappings::zeros_like(region)));
                    sources.push(Source::Frozen { distance: mirror.distance, was_writable: true });
                }
                continue;
            }
            let follows_others = mapping.file.is_none() && (region.shared || region.file.is_some());
            state.regions.push((*range, mapping));
            sources.push(match follows_others {
                true => Source::Changing,
                false => Source::Frozen { distance: 0, was_writable },
            });
        }
        Description { state, sources }
    }

    /// Clears away a twin that the supervisor has finished with.
    pub fn reap_twin(&mut self) {
        self.space().twin.take_if(|twin| wait_for(*twin, libc::WNOHANG) > 0);
    }

    /// A twin that outlived its parent would pass to a process that does not expect it.
    pub fn dismiss_twin(&mut self) {
        self.reap_twin();
        let is_ours = |twin: &mut u64| wait_for(*twin, libc::WNOHANG) == 0;
        if let Some(twin) = self.space().twin.take_if(is_ours) {
            // SAFETY: signalling touches no memory. The id is still that of this process's child.
            unsafe { sys::call(libc::SYS_kill, [twin, libc::SIGKILL as u64]) };
            while wait_for(twin, 0) == sys::error(libc::EINTR) {}
        }
    }
}

/// For a task that rests, or the caller's own.
fn thread_of(task: TaskId, mailbox: &Mailbox, components: u64) -> Option<Thread> {
    // SAFETY: a task that rests touches neither until it has the turn again.
    let (machine, resting) =
        unsafe { (&*mailbox.machine_address(), (*mailbox.resting.get()).as_ref()?) };
    Some(Thread {
        task,
        registers: *machine.registers(),
        tick: machine.position().tick,
        vectors: Vectors::of_saved(&resting.vectors, machine).image(components).into(),
        // The x87 status word has bits that are undefined.
        checked_components: if resting.has_estimate { 0 } else { components & !vectors::X87 },
        ..Thread::default()
    })
}
