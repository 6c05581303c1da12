//! New threads and processes.

use super::Invocation;
use super::locking::Locking;
use crate::order;
use crate::protocol::Newborn;
use crate::space::Process;
use crate::supervisor::{self, shared};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::arch::asm;
use core::ptr::NonNull;
use core::sync::atomic::Ordering;
use retake_ordering::Futex;
use retake_runtime::vectors::Vectors;
use retake_runtime::{layout, memory, sys};
use retake_trace_format::record::EventKind;
use retake_trace_format::{Gpr, Range, Registers, Stamp};

const CLONE_UNTRACED: u64 = libc::CLONE_UNTRACED as u64;
const CHILD_WORD_FLAGS: u64 = (libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID) as u64;

/// The arguments of `clone`.
#[derive(Clone, Copy)]
struct Request {
    flags: u64,
    stack: u64,
    parent_word: u64,
    child_word: u64,
    tls: u64,
}

impl Request {
    fn of(invocation: &Invocation) -> Self {
        let [flags, stack, parent_word, child_word, tls, _] = match invocation.number {
            libc::SYS_fork => [libc::SIGCHLD as u64, 0, 0, 0, 0, 0],
            libc::SYS_vfork => {
                [(libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD) as u64, 0, 0, 0, 0, 0]
            }
            _ => invocation.arguments,
        };
        Self { flags: flags as u32 as u64, stack, parent_word, child_word, tls }
    }

    fn has(&self, flags: i32) -> bool {
        self.flags & flags as u32 as u64 != 0
    }

    fn tells_parent(&self) -> bool {
        self.has(libc::CLONE_PARENT_SETTID | libc::CLONE_PIDFD)
    }

    fn child_registers(&self, parent: &Registers) -> Registers {
        let mut registers = *parent;
        registers.complete_syscall(0);
        if self.stack != 0 {
            registers[Gpr::Rsp] = self.stack;
        }
        if self.has(libc::CLONE_SETTLS) {
            registers.fs_base = self.tls;
        }
        registers
    }
}

/// What a child that shares the address space starts from.
struct Birth {
    task: NonNull<Task>,
    request: Request,
    vectors: Vectors,
}

/// Clones. With a `stack`, the child calls [`run_child`] on it. Otherwise it returns 0 here.
/// The second result is the child's slot.
///
/// # Safety
/// `stack` is unused memory that lives as long as the child. `birth` is then the address of a
/// [`Birth`], which is the child's, and otherwise the stamp that the supervisor is to see.
unsafe fn clone(
    request: Request,
    stack: u64,
    alive: u64,
    newborn: Newborn,
    birth: u64,
) -> (i64, u64) {
    let flags =
        request.flags & !(CLONE_UNTRACED | CHILD_WORD_FLAGS) | libc::CLONE_CHILD_CLEARTID as u64;
    let [first, second] = newborn.pack();
    let (result, slot);
    // SAFETY: a child with its own stack never returns into this frame.
    unsafe {
        asm!("syscall",
             "test rax, rax; jnz 2f",
             "test rsi, rsi; jz 2f",
             "mov rdi, r15; mov rsi, r14; call {child}",
             "2:",
             child = sym run_child,
             inlateout("rax") libc::SYS_clone => result, in("rdi") flags, in("rsi") stack,
             in("rdx") request.parent_word, in("r10") alive, in("r8") request.tls,
             in("r12") first, in("r13") second, inout("r14") 0u64 => slot, in("r15") birth,
             out("rcx") _, out("r11") _);
    }
    (result, slot)
}

unsafe extern "C" fn run_child(birth: *mut Birth, slot: u64) -> ! {
    // SAFETY: the parent made the task for this thread, and no longer uses it.
    let task = unsafe { (*birth).task.as_mut() };
    task.settle();
    task.log.open(supervisor::slot(slot));
    task.acquire(false);
    // SAFETY: the parent gave up the box. Freeing it needs the turn.
    let Birth { request, vectors, .. } = *unsafe { Box::from_raw(birth) };
    vectors.restore(task.machine);
    task.begin(&request);
    if request.has(libc::CLONE_VFORK) && request.has(libc::CLONE_PARENT_SETTID) {
        task.store_word(request.parent_word, task.mailbox.child_word.load(Ordering::Relaxed));
    }
    task.run()
}

impl Task {
    pub fn spawn(&mut self, invocation: &Invocation) {
        let request = Request::of(invocation);
        if request.has(libc::CLONE_SETTLS) && request.tls >= layout::USER_END {
            return self.complete(invocation, sys::error(libc::EPERM));
        } else if !self.hold_signals() {
            return;
        }
        self.reap();
        let shares_memory = request.has(libc::CLONE_VM);
        if !shares_memory {
            self.stop_the_others();
        } else if request.tells_parent() {
            order::with(|order| order.claim_for_runtime(Range::new(request.parent_word, 4), true));
        }
        let newborn = Newborn {
            task: shared().new_task(),
            space: if shares_memory { self.space().id } else { shared().new_space() },
            creator: self.id,
            is_thread: request.has(libc::CLONE_THREAD),
        };
        // Logged first, since the child's log is useless without it.
        let stamp = shared().draw_stamp();
        self.stamped_event(stamp, EventKind::Spawn { task: newborn.task, space: newborn.space });
        if shares_memory {
            self.spawn_alongside(invocation, request, newborn);
        } else {
            self.fork(invocation, request, newborn, stamp);
        }
        self.apply_mask();
    }

    fn spawn_alongside(&mut self, invocation: &Invocation, request: Request, newborn: Newborn) {
        let process = if newborn.is_thread { self.process.clone() } else { self.child_process() };
        let descriptors = match request.has(libc::CLONE_FILES) {
            true => self.descriptors.clone(),
            false => Rc::new((*self.descriptors).clone()),
        };
        let signals = self.signals.for_child(request.flags);
        let child = Box::leak(Box::new(Task::new(
            newborn.task,
            self.space().into(),
            process,
            descriptors,
            signals,
        )));
        *child.machine.registers_mut() = request.child_registers(self.machine.registers());
        child.filters = self.filters.clone();
        child.forbids_tsc = self.forbids_tsc;
        // A keyframe may be taken before the child has run.
        let vectors = Vectors::capture(self.machine);
        vectors.restore(child.machine);
        self.save_vectors_for(child.mailbox);
        let creator = self
            .handle
            .as_ref()
            .map(|handle| (handle, self.mailbox.releases.load(Ordering::Relaxed)));
        child.handle =
            Some(order::with(|order| order.ledger.join(child.id, child.mailbox, creator)));
        let member = child.as_member();
        let mailbox = member.mailbox;
        let birth = Box::into_raw(Box::new(Birth { task: member.task, request, vectors }));
        self.space().members.push(member);
        self.space().active += 1;

        let waits = request.has(libc::CLONE_VFORK);
        let mut real = request;
        if waits {
            real.parent_word = sys::input(&mailbox.child_word);
            mailbox.watched.store(true, Ordering::Relaxed);
            self.enter(invocation);
            self.release();
        }
        // SAFETY: the child's memory is freed only once the kernel has zeroed `alive`.
        let (result, _) = unsafe {
            clone(real, mailbox.stack_top(), sys::input(&mailbox.seat.alive), newborn, birth as u64)
        };
        if waits {
            self.acquire(true);
        }
        self.finish(invocation.call, result);
        if result < 0 {
            // SAFETY: there is no child to take it.
            drop(unsafe { Box::from_raw(birth) });
        } else if waits && request.has(libc::CLONE_PIDFD) {
            self.store_word(request.parent_word, mailbox.child_word.load(Ordering::Relaxed));
        } else if request.tells_parent() {
            self.log.memory(Range::new(request.parent_word, 4));
        }
        if result < 0 {
            mailbox.seat.alive.swap(0);
        }
        if result < 0 || waits {
            mailbox.watched.store(false, Ordering::Relaxed);
            self.reap();
        }
    }

    fn fork(&mut self, invocation: &Invocation, request: Request, newborn: Newborn, stamp: Stamp) {
        // SAFETY: the child goes on with a copy of this stack.
        let (result, slot) =
            unsafe { clone(request, 0, sys::input(&self.mailbox.seat.alive), newborn, stamp.0) };
        if result != 0 {
            self.complete(invocation, result);
            if request.tells_parent() {
                self.log.memory(Range::new(request.parent_word, 4));
            }
            return;
        }

        // The other threads' tasks were copied too, and are simply never used.
        self.id = newborn.task;
        self.log.open(supervisor::slot(slot));
        self.random = Task::generator(self.id);
        self.process = self.child_process();
        self.signals = self.signals.for_child(request.flags);
        (self.robust_list, self.dispatch) = (0, None);
        self.space().locking = Locking::Off;
        self.space().twin = None;
        self.mailbox.releases.store(0, Ordering::Relaxed);
        self.mailbox.clear_permissions();
        self.space().id = newborn.space;
        self.found_space();
        *self.machine.registers_mut() = request.child_registers(self.machine.registers());
        self.machine.set_clock(0);
        self.begin(&request);
        for (range, region) in self.all_regions() {
            if region.dropped_on_fork {
                self.unmapped(range);
            } else if region.wiped_on_fork {
                self.discarded(range);
            }
        }
    }

    fn child_process(&self) -> Rc<Process> {
        let process = (*self.process).clone();
        process.ended_by.set(None);
        Rc::new(process)
    }

    /// A child's first event.
    fn begin(&mut self, request: &Request) {
        self.event(EventKind::Start { registers: *self.machine.registers() });
        self.clear_tid =
            if request.has(libc::CLONE_CHILD_CLEARTID) { request.child_word } else { 0 };
        if request.has(libc::CLONE_CHILD_SETTID) {
            self.store_word(request.child_word, super::for_guest(libc::SYS_gettid, [0; 6]) as u32);
        }
    }

    /// Writes a word for the kernel, and logs it. Like the kernel, it ignores a bad address.
    pub fn store_word(&mut self, address: u64, value: u32) {
        if memory::write(address, &value.to_le_bytes()).is_ok() {
            self.log.memory(Range::new(address, 4));
        }
    }
}
