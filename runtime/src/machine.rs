//! One guest thread's registers and clock, and the way into and out of generated code.

use crate::pace::Pace;
use crate::sys;
use core::arch::asm;
use core::arch::x86_64::{_mm_add_epi64, _mm_loadu_si128, _mm_setzero_si128};
use core::mem::offset_of;
use retake_trace_format::{Position, Registers, digest};
use retake_translator::context::{
    BRANCH_COUNTERS, COUNTERS, Context, PERMISSIONS, REP_COUNTER, counter_for,
};

/// The address of a record with which a signal handler leaves code that faulted.
pub(crate) const FAULT_EXIT: u64 = u64::MAX;

/// Moving an entry to the front of its chain costs about as much as this many steps along one.
const CHAIN_STEPS: u64 = 200;
/// A quick system call takes about as long as this many other ticks.
const TICKS_PER_CALL: u64 = 50;
const NO_COUNTDOWN: u64 = 1 << 62;
/// Direction and ID. The runtime keeps them clear, so only they need `popfq`, which is slow.
const RARE_FLAGS: u64 = Registers::GUEST_FLAGS & !0x8d5;

const fn from_gs(offset: usize) -> i64 {
    offset as i64 - PERMISSIONS as i64
}

/// Generated code finds it just below gs, and the task's permissions from there on.
#[repr(C)]
pub struct Machine {
    pub(crate) context: Context,
    this: *mut Machine,
    /// The clock is this, less what is left in the counters.
    horizon: u64,
    /// What the counters held together when they were last set.
    granted: u64,
    ticks_run: u64,
    pace: Pace,
    /// The host address of the latest fault in generated code.
    pub(crate) faulted_at: u64,
    pub(crate) is_repeating: bool,
}

impl Default for Machine {
    fn default() -> Self {
        let mut context = Context::default();
        context.counters.fill(1);
        context.accesses_left = NO_COUNTDOWN;
        context.chain_steps_left = CHAIN_STEPS;
        context.registers.flags = Registers::INITIAL_FLAGS;
        Self {
            context,
            this: core::ptr::null_mut(),
            horizon: COUNTERS as u64,
            granted: COUNTERS as u64,
            ticks_run: 0,
            pace: Pace::default(),
            faulted_at: 0,
            is_repeating: false,
        }
    }
}

impl Machine {
    /// Makes this the calling kernel thread's machine.
    ///
    /// # Safety
    /// It must not move, or be dropped, while the thread runs guest code or handles signals.
    pub unsafe fn install(&mut self) {
        self.this = self;
        let base = self.this as u64 + u64::from(PERMISSIONS);
        // SAFETY: nothing else in the process uses the real gs.
        let result = unsafe { sys::call(libc::SYS_arch_prctl, [sys::ARCH_SET_GS, base]) };
        assert_eq!(result, 0, "cannot set the base of gs");
    }

    /// The machine that the calling thread installed.
    ///
    /// # Safety
    /// It must have installed one.
    pub unsafe fn current() -> *mut Machine {
        let this;
        // SAFETY: gs points past a machine.
        unsafe {
            asm!("mov {}, gs:[{}]", out(reg) this, const from_gs(offset_of!(Machine, this)),
                 options(nostack, readonly, preserves_flags));
        }
        this
    }

    pub fn registers(&self) -> &Registers {
        &self.context.registers
    }

    pub fn registers_mut(&mut self) -> &mut Registers {
        &mut self.context.registers
    }

    /// Whether generated code last left from within a `rep` instruction.
    pub fn is_repeating(&self) -> bool {
        self.is_repeating
    }

    #[inline]
    pub fn digest(&self) -> u32 {
        digest::registers(self.registers())
    }

    #[inline]
    fn budget(&self) -> u64 {
        // Every event needs this, and adding in pairs halves the chain.
        let (pairs, _) = self.context.counters[..BRANCH_COUNTERS].as_chunks::<2>();
        // SAFETY: every x86-64 has SSE2, and the vector is two plain words.
        let [low, high]: [u64; 2] = unsafe {
            let add =
                |sum, pair: &[u64; 2]| _mm_add_epi64(sum, _mm_loadu_si128(pair.as_ptr().cast()));
            core::mem::transmute(pairs.iter().fold(_mm_setzero_si128(), add))
        };
        low.wrapping_add(high).wrapping_add(self.context.counters[REP_COUNTER])
    }

    #[inline]
    pub fn position(&self) -> Position {
        Position { tick: self.horizon.wrapping_sub(self.budget()), pc: self.registers().pc }
    }

    pub fn set_clock(&mut self, tick: u64) {
        self.horizon = tick.wrapping_add(self.budget());
    }

    /// Counts a tick of the runtime's own: a system call or a signal.
    pub fn tick(&mut self) {
        self.horizon = self.horizon.wrapping_add(1);
        self.ticks_run = self.ticks_run.wrapping_add(TICKS_PER_CALL);
    }

    /// Counts a branch to the current pc. Returns whether its counter ran out.
    pub(crate) fn count_branch(&mut self) -> bool {
        let counter = &mut self.context.counters[counter_for(self.context.registers.pc)];
        *counter -= 1;
        *counter == 0
    }

    /// Polls once any one counter has seen `branches` ticks, or `rep` instructions `iterations`.
    /// An unrolled loop may poll a few ticks sooner.
    /// This, or one of the next two, must follow each poll.
    pub fn set_budget(&mut self, branches: u64, iterations: u64) {
        self.grant(|counters, _| {
            counters[..BRANCH_COUNTERS].fill(branches.max(1));
            counters[REP_COUNTER] = iterations.max(1);
        });
    }

    #[inline]
    fn grant(&mut self, set: impl FnOnce(&mut [u64; COUNTERS], &mut Pace)) {
        let now = self.position().tick;
        self.ticks_run = self.ticks_run.saturating_add(self.granted.saturating_sub(self.budget()));
        set(&mut self.context.counters, &mut self.pace);
        self.granted = self.budget();
        self.set_clock(now);
    }

    /// Polls after at most `ticks`, which is not 0. Repeating this arrives exactly.
    pub fn poll_within(&mut self, ticks: u64) {
        let share = (ticks - 1) / COUNTERS as u64 + 1;
        self.set_budget(share, share);
    }

    /// The same in fewer polls, whose places then depend on what ran before.
    pub fn close_in(&mut self, ticks: u64) {
        self.grant(|counters, pace| pace.share_out(counters, ticks));
    }

    /// Where the stepping flavour leaves.
    pub fn set_stop(&mut self, pc: u64) {
        self.context.stop_pc = pc;
    }

    /// Makes finely checked code miss at that access from now, or not at all. Returns whether the
    /// previous countdown had run out.
    pub fn count_down(&mut self, accesses: Option<u64>) -> bool {
        core::mem::replace(&mut self.context.accesses_left, accesses.unwrap_or(NO_COUNTDOWN)) == 0
    }

    /// Where observed code writes its next run.
    pub fn cursor(&self) -> u64 {
        self.context.cursor
    }

    pub fn set_cursor(&mut self, cursor: u64) {
        self.context.cursor = cursor;
    }

    /// What the redirected flavour adds to an address.
    pub fn redirect(&mut self, distance: u64) {
        self.context.redirection = distance;
    }

    /// Whether an indirect branch has left because too many have had to search.
    pub(crate) fn renew_chain_steps(&mut self) -> bool {
        let have_run_out = self.context.chain_steps_left == 0;
        if have_run_out {
            self.context.chain_steps_left = CHAIN_STEPS;
        }
        have_run_out
    }

    /// About how long the task has run since it last left at a poll, in ticks.
    pub fn ticks_run(&self) -> u64 {
        self.ticks_run
    }

    pub(crate) fn take_ticks_run(&mut self) -> u64 {
        core::mem::take(&mut self.ticks_run)
    }

    /// Runs generated code from `address`, and returns what r11 and r10 held when it left.
    ///
    /// It jumps both ways, since a call or a return would upset the prediction of the guest's
    /// returns. It pushes nothing on the guest's stack, whose red zone is in use.
    ///
    /// # Safety
    /// This is the installed machine, and `address` an entry that expects only the guest's registers.
    #[inline(always)]
    pub(crate) unsafe fn run_from(&mut self, address: u64) -> (u64, u64) {
        self.context.resume = address;
        let (exit, moved);
        // SAFETY: generated code ends by jumping to `leave`, with the direction flag cleared here.
        unsafe {
            asm!(
                "push rbx; push rbp",
                "lea rax, [rip + 2f]; mov [rdi + {leave}], rax",
                "mov [rdi + {host_stack}], rsp",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                "movaps xmm\\n, [rdi + {xmm} + 16 * \\n]",
                ".endr",
                "mov eax, [rdi + {flags}]; test eax, {rare_flags}; jnz 3f",
                // Adding sets the overflow flag, bit 11, and `sahf` the other arithmetic ones.
                "mov ecx, eax; shl ecx, 20; and ecx, 1 << 31; add ecx, ecx",
                "mov ah, al; sahf",
                "4:",
                "mov rax, [rdi + {gpr}]; mov rcx, [rdi + {gpr} + 8]; mov rdx, [rdi + {gpr} + 16]",
                "mov rbx, [rdi + {gpr} + 24]; mov rsp, [rdi + {gpr} + 32]",
                "mov rbp, [rdi + {gpr} + 40]; mov rsi, [rdi + {gpr} + 48]",
                ".irp n, 8,9,10,11,12,13,14,15",
                "mov r\\n, [rdi + {gpr} + 8 * \\n]",
                ".endr",
                "mov rdi, [rdi + {gpr} + 56]",
                "jmp qword ptr gs:[{resume}]",

                "3: push rax; popfq; jmp 4b",
                "5: push {initial_flags}; popfq; jmp 6f",

                "2: mov gs:[{rdi}], rdi",
                "mov rdi, gs:[{this}]",
                "mov [rdi + {gpr}], rax; mov [rdi + {gpr} + 8], rcx; mov [rdi + {gpr} + 16], rdx",
                "mov [rdi + {gpr} + 24], rbx; mov [rdi + {gpr} + 32], rsp",
                "mov [rdi + {gpr} + 40], rbp; mov [rdi + {gpr} + 48], rsi",
                ".irp n, 8,9,12,13,14,15",
                "mov [rdi + {gpr} + 8 * \\n], r\\n",
                ".endr",
                "mov rsp, [rdi + {host_stack}]",
                "pushfq; pop rax; mov [rdi + {flags}], rax",
                "test eax, {rare_flags}; jnz 5b",
                "6:",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                "movaps [rdi + {xmm} + 16 * \\n], xmm\\n",
                ".endr",
                "pop rbp; pop rbx",
                rare_flags = const RARE_FLAGS,
                initial_flags = const Registers::INITIAL_FLAGS,
                this = const from_gs(offset_of!(Machine, this)),
                rdi = const from_gs(offset_of!(Context, registers.gpr) + 56),
                leave = const offset_of!(Context, leave),
                host_stack = const offset_of!(Context, host_stack),
                xmm = const offset_of!(Context, xmm),
                flags = const offset_of!(Context, registers.flags),
                gpr = const offset_of!(Context, registers.gpr),
                resume = const from_gs(offset_of!(Context, resume)),
                in("rdi") core::ptr::from_mut(self),
                lateout("r11") exit, lateout("r10") moved,
                lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
                clobber_abi("C"),
            );
        }
        (exit, moved)
    }
}
