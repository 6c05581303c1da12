//! Where the supervisor starts the runtime after each exec.

use crate::chaos::Stage;
use crate::clock;
use crate::descriptors::Descriptors;
use crate::protocol::{Boot, ImageRegion, Slot};
use crate::signals::Signals;
use crate::space::{Member, Process, Space};
use crate::supervisor::{self, shared};
use crate::syscalls::locking::Locking;
use crate::syscalls::seccomp::Filters;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::arch::{asm, naked_asm};
use core::cell::RefCell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering;
use retake_ordering::Governor;
use retake_runtime::regions::FileView;
use retake_runtime::vectors::Vectors;
use retake_runtime::{Engine, Library, Policy, layout, sys};
use retake_trace_format::record::{EventKind, FileSlice, Mapping};

const FIRST_STACK: usize = 64 << 10;

/// Takes one more than its slot's index in rdi, with every signal blocked.
///
/// # Safety
/// Only the supervisor may call it, once it has mapped the runtime and filled in the slot.
#[unsafe(naked)]
pub unsafe extern "C" fn start() -> ! {
    static mut STACK: [u128; FIRST_STACK / 16] = [0; FIRST_STACK / 16];
    naked_asm!("lea rsp, [rip + {stack} + {size}]; call {boot}",
               stack = sym STACK, size = const FIRST_STACK, boot = sym boot)
}

fn boot_block(slot: &'static Slot) -> &'static Boot {
    // SAFETY: the supervisor has finished with it, and the task changes it only at its next exec.
    unsafe { &*slot.boot.get() }
}

extern "C" fn boot(slot_number: u64) -> ! {
    let slot = supervisor::slot(slot_number).expect("exec is recorded only with a slot");
    let boot = boot_block(slot);
    clock::use_vdso(boot.clock_gettime);
    // SAFETY: these change only the contents of core files, and only read the break.
    let heap_end = unsafe {
        let advice = libc::MADV_DONTDUMP as u64;
        sys::call(libc::SYS_madvise, [layout::SHARED.start, layout::SHARED.length, advice]);
        sys::call(libc::SYS_brk, [0]) as u64
    };
    let features = shared().settings.shown_features;
    let policy = Policy { features, this_processor: false, estimates: false, spinning: false };
    let space = Box::leak(Box::new(Space {
        id: boot.space,
        // SAFETY: the layout sets this range aside.
        engine: unsafe { Engine::new(layout::CODE_CACHE, policy) },
        members: Vec::new(),
        active: 0,
        reaped_ticks: 0,
        governor: Governor::default(),
        stage: Stage::new(),
        accesses: None,
        detours: Vec::new(),
        heap_end,
        locking: Locking::Off,
        changes_seen: shared().change_count.load(Ordering::Acquire),
        logged_estimates: 0,
        awaited_futexes: Vec::new(),
        shortfalls: Default::default(),
        notices: BTreeSet::new(),
        twin: None,
    }));
    if shared().settings.has_library {
        space.engine.set_library(Library { features, open: crate::library::open });
    }
    let task = Box::leak(Box::new(Task::new(
        boot.task,
        space.into(),
        Rc::new(Process::new(boot.inherited.limits)),
        Rc::new(RefCell::new(Descriptors::inherit(&boot.inherited.outputs))),
        Signals::new(boot.signal_mask),
    )));
    task.log.open(Some(slot));
    // SAFETY: the task's stack is unused, and this one is not returned to.
    unsafe {
        asm!("mov rsp, {}; call {}", in(reg) task.mailbox.stack_top(), sym begin,
             in("rdi") task, in("rsi") boot, options(noreturn));
    }
}

extern "C" fn begin(task: &mut Task, boot: &Boot) -> ! {
    task.settle();
    task.found_space();
    task.take_over_signals(boot.inherited.ignored_faults);
    task.filters = Filters::inherit(&boot.filters[..boot.inherited.filter_words]);
    *task.machine.registers_mut() = boot.registers;
    Vectors::initial().restore(task.machine);
    task.stamped_event(boot.stamp, EventKind::Start { registers: boot.registers });
    for region in &boot.regions[..boot.region_count] {
        task.adopt(region);
    }
    task.run()
}

impl Task {
    /// Ties the calling kernel thread to this task.
    pub fn settle(&mut self) {
        self.mailbox.install();
        // SAFETY: a task's memory is freed only once its thread is gone.
        unsafe { self.machine.install() };
    }

    /// Makes this the first and only task of its address space.
    pub fn found_space(&mut self) {
        // SAFETY: the kernel will zero this word, which is what it is for.
        unsafe { sys::call(libc::SYS_set_tid_address, [sys::input(&self.mailbox.seat.alive)]) };
        self.take_first_turn();
        let member = self.as_member();
        let space = self.space();
        (space.members, space.active, space.governor) =
            (Vec::from([member]), 1, Governor::default());
    }

    pub fn as_member(&mut self) -> Member {
        Member {
            id: self.id,
            mailbox: self.mailbox,
            handle: self.handle.clone().expect("it has joined the ledger"),
            process: Rc::downgrade(&self.process),
            task: NonNull::from(self),
        }
    }

    fn adopt(&mut self, region: &ImageRegion) {
        let has_file = region.identity != 0;
        let mapping = Mapping {
            protection: region.protection,
            shared: false,
            grows_down: region.is_stack,
            file: has_file.then_some(FileSlice { id: region.file, offset: region.offset }),
        };
        let origin = region.range.start.wrapping_sub(region.offset);
        let view = has_file.then_some(FileView::new(region.identity, origin));
        self.mapped(region.range, mapping, view);
        self.space().engine.invalidate(region.written);
        self.log.memory(region.written);
    }
}
