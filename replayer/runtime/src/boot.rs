//! Empties the address space, and handles the guest's faults.

use crate::channel::{self, Channel};
use crate::protocol::Report;
use crate::replay::Replay;
use crate::sandbox;
use alloc::vec;
use core::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use retake_runtime::context::SIEVES;
use retake_runtime::layout::{CODE_CACHE, RESERVED, USER_END, page_up};
use retake_runtime::probes::Sieves;
use retake_runtime::signals::{self, Action, FAULTS, Faulted, Info, UserContext, bit};
use retake_runtime::sys::{self, Text};
use retake_runtime::{Engine, Machine};
use retake_trace_format::{PAGE, Range};

const STACK_SIZE: usize = 256 << 10;
const SIGNAL_STACK_SIZE: usize = 64 << 10;

const _: () = assert!(size_of::<Machine>() <= SIEVES as usize);

static FAULT_SIGNAL: AtomicI32 = AtomicI32::new(0);
static FAULT_ADDRESS: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// It is the program's entry point, for the kernel alone to call.
#[unsafe(naked)]
pub unsafe extern "C" fn start() -> ! {
    static mut STACK: [u128; STACK_SIZE / 16] = [0; STACK_SIZE / 16];
    core::arch::naked_asm!("mov rdi, [rsp]; lea rsp, [rip + {stack} + {size}]; call {boot}",
                           stack = sym STACK, size = const STACK_SIZE, boot = sym boot)
}

extern "C" fn boot(argument_count: u64) -> ! {
    if argument_count > 1 {
        sandbox::keep_group();
    }
    let room = vec![0u8; SIEVES as usize + size_of::<Sieves>() + PAGE as usize].leak();
    let start = page_up(sys::output(room));
    // SAFETY: the two lie apart in the leaked room, the machine is aligned, and sieves are bytes.
    let (machine, sieves) = unsafe {
        (start as *mut Machine).write(Machine::default());
        (&mut *(start as *mut Machine), &mut *((start + u64::from(SIEVES)) as *mut Sieves))
    };
    let signal_stack = vec![0u8; SIGNAL_STACK_SIZE].leak();
    // SAFETY: the runtime has left the kernel's stack, and uses no vDSO. The leaked memory has
    // no other use, and the handler is the runtime's.
    unsafe {
        // The guest's mappings may have been anywhere, such as where ours are now.
        sys::call(libc::SYS_munmap, [0, RESERVED.start]);
        sys::call(libc::SYS_munmap, [RESERVED.end(), USER_END - RESERVED.end()]);
        machine.install();
        signals::use_stack(Range::new(sys::output(signal_stack), SIGNAL_STACK_SIZE as u64));
        for signal in (1..32).filter(|signal| bit(*signal) & FAULTS != 0) {
            Action::calling(on_fault, libc::SA_RESTART as u64).install(signal);
        }
    }
    signals::set_mask(!FAULTS);
    let mut channel = Channel::new();
    if !sandbox::enter() {
        channel.end_with(&Report::Unsupported(
            "the kernel refuses seccomp filters, which confine a replay",
        ));
    }
    Replay::new(machine, sieves, channel).run()
}

/// The signal and address of the fault with which guest code just stopped.
pub fn last_fault() -> (i32, u64) {
    (FAULT_SIGNAL.load(Ordering::Relaxed), FAULT_ADDRESS.load(Ordering::Relaxed))
}

unsafe extern "C" fn on_fault(signal: i32, info: &Info, context: &mut UserContext) {
    if !info.is_fault() {
        return;
    }
    FAULT_SIGNAL.store(signal, Ordering::Relaxed);
    FAULT_ADDRESS.store(info.address, Ordering::Relaxed);
    // SAFETY: the machine was installed before this handler.
    if unsafe { signals::redirect_fault(context, Range::new(CODE_CACHE, Engine::SIZE)) }
        == Faulted::InRuntime
    {
        let (address, rip) = (info.address, context.rip);
        channel::fail(
            Text::new(format_args!("signal {signal} for address {address:#x} at {rip:#x}"))
                .as_bytes(),
        );
    }
}
