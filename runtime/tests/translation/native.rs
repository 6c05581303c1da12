//! Runs a program on the processor itself until it faults, and works out its clock from single
//! steps. Nothing here uses the translator.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, RflagsBits};
use retake_runtime::signals::UserContext;
use retake_runtime::sys;
use retake_runtime::vectors::{self, Vectors};
use retake_trace_format::{Gpr, Position, Range, Registers};
use std::arch::naked_asm;
use std::cell::RefCell;
use std::mem::offset_of;

const TRAP_FLAG: u64 = 0x100;
const MAX_STEPS: usize = 100_000;
pub const COMPONENTS: u64 = vectors::X87 | vectors::SSE | vectors::AVX;

#[repr(C, align(64))]
pub struct Image(pub [u8; vectors::MAX_SIZE]);

/// The state before one instruction, or one iteration of a `rep` instruction.
#[derive(Clone)]
pub struct Step {
    pub registers: Registers,
    pub tick: u64,
    /// The flags that are defined here, and that the program will not simply overwrite.
    pub flags_that_matter: u64,
    pub code: [u8; 15],
}

impl Step {
    pub fn position(&self) -> Position {
        Position { tick: self.tick, pc: self.registers.pc }
    }

    pub fn instruction(&self) -> Instruction {
        Decoder::with_ip(64, &self.code, self.registers.pc, DecoderOptions::NONE).decode()
    }

    pub fn is_repeated(&self) -> bool {
        let instruction = self.instruction();
        instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
    }

    fn ticks_until(&self, next: &Registers) -> u64 {
        let instruction = self.instruction();
        match instruction.flow_control() {
            FlowControl::IndirectBranch | FlowControl::IndirectCall | FlowControl::Return => 1,
            FlowControl::ConditionalBranch
            | FlowControl::UnconditionalBranch
            | FlowControl::Call => u64::from(next.pc <= self.registers.pc),
            _ => self.iterations_until(next),
        }
    }

    fn iterations_until(&self, next: &Registers) -> u64 {
        // Only the low half counts under an address-size prefix, and one step is never longer.
        let done = self.registers[Gpr::Rcx].wrapping_sub(next[Gpr::Rcx]) as u32;
        if self.is_repeated() { done.into() } else { 0 }
    }
}

struct Run {
    code: Range,
    steps: Vec<Step>,
    end: Registers,
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
    static HOST_STACK: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

impl Run {
    fn note(&mut self, registers: Registers) {
        let mut code = [0; 15];
        for (byte, address) in code.iter_mut().zip(registers.pc..) {
            if self.code.contains(address) {
                // SAFETY: the program's code is mapped and readable.
                *byte = unsafe { *(address as *const u8) };
            }
        }
        self.steps.push(Step { registers, tick: 0, flags_that_matter: 0, code });
    }
}

/// Returns the registers at the fault, and if `stepped`, every step that led there. The last step
/// is the instruction that faulted. The real base of gs is left changed.
pub fn run(
    start: &Registers,
    code: Range,
    state: &mut Vectors,
    stepped: bool,
) -> (Registers, Vec<Step>) {
    let mut run = Run { code, steps: Vec::new(), end: *start };
    let mut entry = *start;
    if stepped {
        run.note(*start);
        entry.flags |= TRAP_FLAG;
    }
    RUN.set(Some(run));
    let mut image = Image(state.image(COMPONENTS));
    // SAFETY: only machines use gs. Test programs write only to their own memory, and end in a
    // fault, from which `intercept` returns to the caller of `enter`.
    unsafe {
        assert_eq!(sys::call(libc::SYS_arch_prctl, [sys::ARCH_SET_GS, start.gs_base]), 0);
        enter(&entry, &mut image, HOST_STACK.with(|stack| stack.as_ptr()));
    }
    let Run { mut steps, end, .. } = RUN.take().expect("the run was just set");
    state.load(sys::input(&image), COMPONENTS, true).expect("the processor's image is valid");
    assert!(steps.len() < MAX_STEPS, "the program does not end");
    for index in 1..steps.len() {
        let before = &steps[index - 1];
        steps[index].tick = before.tick + before.ticks_until(&steps[index].registers);
    }
    find_flags_that_matter(&mut steps);
    (end, steps)
}

fn find_flags_that_matter(steps: &mut [Step]) {
    let bits = |flags: u32| {
        use RflagsBits as R;
        let places = [(R::CF, 0), (R::PF, 2), (R::AF, 4), (R::ZF, 6), (R::SF, 7), (R::OF, 11)];
        places.iter().fold(0, |all, (flag, bit)| all | u64::from(flags & flag != 0) << bit)
    };
    let mut undefined = 0;
    for step in steps.iter_mut() {
        step.flags_that_matter = !undefined;
        let instruction = step.instruction();
        undefined &= !bits(instruction.rflags_modified());
        undefined |= bits(instruction.rflags_undefined());
    }
    let mut dead = 0;
    for step in steps.iter_mut().rev() {
        let instruction = step.instruction();
        dead = (dead | bits(instruction.rflags_modified())) & !bits(instruction.rflags_read());
        step.flags_that_matter &= !dead;
    }
}

/// For the signal handler. Returns whether a native run raised the signal.
pub fn intercept(signal: i32, context: &mut UserContext) -> bool {
    RUN.with_borrow_mut(|run| {
        let Some(run) = run else { return false };
        let gpr = [13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7].map(|at| context.gpr[at]);
        let mut registers = Registers { gpr, pc: context.rip, ..run.end };
        registers.set_flags(context.rflags);
        if signal == libc::SIGTRAP && run.steps.len() < MAX_STEPS {
            run.note(registers);
        } else {
            run.end = registers;
            context.rip = leave as *const () as u64;
            context.gpr[15] = HOST_STACK.get();
            context.rflags = Registers::INITIAL_FLAGS;
        }
        true
    })
}

/// Only `iretq` sets the flags, the stack and the program counter at once.
#[unsafe(naked)]
unsafe extern "C" fn enter(registers: *const Registers, image: *mut Image, host_stack: *mut u64) {
    naked_asm!(
        "push rbx; push rbp; push r12; push r13; push r14; push r15; push rsi",
        "mov [rdx], rsp",
        "mov eax, {components}; xor edx, edx; xrstor64 [rsi]",
        "mov eax, ss; push rax; push [rdi + 32]; push [rdi + {flags}]",
        "mov eax, cs; push rax; push [rdi + {pc}]",
        "mov rax, [rdi]; mov rcx, [rdi + 8]; mov rdx, [rdi + 16]; mov rbx, [rdi + 24]",
        "mov rbp, [rdi + 40]; mov rsi, [rdi + 48]",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov r\\n, [rdi + 8 * \\n]",
        ".endr",
        "mov rdi, [rdi + 56]",
        "iretq",
        components = const COMPONENTS,
        flags = const offset_of!(Registers, flags),
        pc = const offset_of!(Registers, pc),
    )
}

#[unsafe(naked)]
unsafe extern "C" fn leave() {
    naked_asm!(
        "pop rsi; mov eax, {components}; xor edx, edx; xsave64 [rsi]",
        "fninit; vzeroupper",
        "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx",
        "ret",
        components = const COMPONENTS,
    )
}
