//! The ownership checks of the checked flavours.
//!
//! A check tests the task's permission for the first and the last byte of a stretch of at most one
//! unit, and so for all of it. Permissions change only while the task is outside generated code,
//! so one check can stand for later accesses through the same registers: in its block, or in its
//! passage of a bundle.

use crate::assembler::{Condition, SlotOp};
use crate::bundle::NoteKind;
use crate::context::{AND_NEXT, HOLDS_TO_READ, MAY_READ, MAY_WRITE, Slot, UNIT_BITS, unit_of};
use crate::detours::{self, Legs};
use crate::operand::gpr;
use crate::scratch::Scratch;
use crate::{Buffer, Output, access, analysis};
use alloc::vec::Vec;
use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register, UsedMemory,
};
use retake_trace_format::Gpr;

/// What an address is made from, apart from a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin {
    segment: Option<Slot>,
    base: Option<Gpr>,
    index: Option<(Gpr, u32)>,
    /// The constant comes from rip, and so moves with the code.
    is_relative: bool,
}

impl Origin {
    const NOTHING: Self = Self { segment: None, base: None, index: None, is_relative: false };

    fn is_constant(self) -> bool {
        Self { is_relative: false, ..self } == Self::NOTHING
    }

    fn scratch(self) -> Scratch {
        let registers = self.base.into_iter().chain(self.index.map(|(index, _)| index));
        registers.fold(Scratch::NONE, |all, register| all | Scratch::of(register))
    }

    fn uses(self, register: Gpr) -> bool {
        self.base == Some(register) || self.index.is_some_and(|(index, _)| index == register)
    }
}

#[derive(Clone, Copy)]
pub struct Check {
    /// The instruction that it precedes.
    pub before: usize,
    origin: Origin,
    /// Offsets from the origin. Only their low 32 bits matter, as only those choose a unit.
    first: i64,
    last: i64,
    /// Any one of these bits lets it pass.
    permission: u8,
}

impl Check {
    /// For reading the block's own code, which may be shared: the guard compares its shadow too.
    pub fn of_code(pc: u64, length: usize) -> Self {
        Self {
            before: 0,
            origin: Origin::NOTHING,
            first: pc as i64,
            last: pc as i64 + length as i64 - 1,
            permission: MAY_READ | HOLDS_TO_READ,
        }
    }

    fn is_one_unit(&self) -> bool {
        self.first == self.last
            || (self.origin.is_constant()
                && unit_of(self.first as u64) == unit_of(self.last as u64))
    }

    fn new(before: usize, instruction: &Instruction, memory: &UsedMemory) -> Self {
        let general = |register: Register| register.is_gpr().then(|| gpr(register));
        let origin = Origin {
            segment: match memory.segment() {
                Register::FS => Some(Slot::FS_BASE),
                Register::GS => Some(Slot::GS_BASE),
                _ => None,
            },
            base: general(memory.base()),
            index: general(memory.index()).map(|index| (index, memory.scale())),
            is_relative: instruction.is_ip_rel_memory_operand() && !memory.base().is_gpr(),
        };
        let first = i64::from(memory.displacement() as i32);
        Self {
            before,
            origin,
            first,
            last: first + memory.memory_size().size() as i64 - 1,
            permission: if access::writes(memory) { MAY_WRITE } else { MAY_READ },
        }
    }
}

/// A check that may stand for later accesses too.
struct Open {
    check: usize,
    /// How far its base register has moved since.
    moved: i64,
    /// No branch has come between, so whatever it is widened for will happen.
    is_certain: bool,
}

#[derive(Default)]
pub struct Plan {
    /// In the order of their instructions.
    pub checks: Vec<Check>,
    /// The instructions that have a detour instead, by their index.
    detours: Vec<(usize, Legs)>,
    open: Vec<Open>,
    /// For each instruction, a bit for each register that it writes.
    written: Vec<u16>,
    /// Its branches mostly go on to the next instruction.
    is_likely_path: bool,
}

impl Plan {
    /// For several blocks that mostly run one after another.
    pub fn for_likely_path() -> Self {
        Self { is_likely_path: true, ..Self::default() }
    }

    /// Replaces its checks by those that `path` has for the same instructions, from its `first` on.
    pub fn take_from(&mut self, path: &Self, first: usize, instructions: &[Instruction]) {
        let is_own = |check: &&Check| (first..first + instructions.len()).contains(&check.before);
        let own = path.checks.iter().filter(is_own);
        self.checks = own.map(|check| Check { before: check.before - first, ..*check }).collect();
        self.hoist(instructions);
    }

    pub fn clear(&mut self) {
        self.checks.clear();
        self.detours.clear();
        self.open.clear();
        self.written.clear();
    }

    #[inline]
    pub fn detour_of(&self, index: usize) -> Option<&Legs> {
        self.detours.iter().find(|(at, _)| *at == index).map(|(_, legs)| legs)
    }

    /// Adds the block's next instruction. Returns false if no check can describe its accesses.
    pub fn add(
        &mut self,
        factory: &mut InstructionInfoFactory,
        index: usize,
        instruction: &Instruction,
        merge: bool,
        wants_detour: bool,
    ) -> bool {
        let info = factory.info(instruction);
        if access::is_irregular(instruction, info.used_memory()) {
            return false;
        }
        let mut checked = info.used_memory();
        if wants_detour && let Some(legs) = detours::plan(instruction, checked) {
            self.detours.push((index, legs));
            checked = &[];
        }
        for memory in checked.iter().filter(|memory| access::touches(memory)) {
            let check = Check::new(index, instruction, memory);
            if !(merge && self.absorb(&check)) {
                self.open.push(Open { check: self.checks.len(), moved: 0, is_certain: true });
                self.checks.push(check);
            }
        }
        let step = constant_step(instruction);
        let written = info.used_registers().iter().filter(|used| {
            used.register().is_gpr()
                && !matches!(
                    used.access(),
                    OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
                )
        });
        self.written.resize(index + 1, 0);
        for register in written.map(|used| gpr(used.register())) {
            self.written[index] |= 1 << register as u16;
            let is_followed = |origin: Origin| {
                step.is_some_and(|(stepped, _)| stepped == register)
                    && origin.index.is_none_or(|(index, _)| index != register)
            };
            self.open.retain(|open| {
                let origin = self.checks[open.check].origin;
                !origin.uses(register) || is_followed(origin)
            });
        }
        for open in &mut self.open {
            open.moved += step
                .filter(|(stepped, _)| self.checks[open.check].origin.base == Some(*stepped))
                .map_or(0, |(_, by)| by);
            open.is_certain &= instruction.flow_control() == FlowControl::Next;
        }
        true
    }

    /// Moves checks that would have to save the flags up to the instruction that set them. One that
    /// fails there is tried again in its own place, as a widened one is.
    pub fn hoist(&mut self, instructions: &[Instruction]) {
        for check in &mut self.checks {
            let registers = check.origin.base.into_iter().chain(check.origin.index.map(|it| it.0));
            let used = registers.fold(0, |used, register| used | 1 << register as u16);
            if analysis::replaces_flags(&instructions[check.before]) {
                continue;
            }
            let can_pass = |index: &usize| {
                instructions[*index].flow_control() == FlowControl::Next
                    && self.written.get(*index).is_some_and(|written| written & used == 0)
                    && self.detours.iter().all(|(at, _)| at != index)
            };
            let mut earlier = (0..check.before).rev().take_while(can_pass);
            let setter = earlier.find(|index| analysis::replaces_flags(&instructions[*index]));
            check.before =
                setter.filter(|_| check.origin.segment.is_none()).unwrap_or(check.before);
        }
        self.checks.sort_by_key(|check| check.before);
    }

    fn absorb(&mut self, access: &Check) -> bool {
        self.open.iter().any(|open| {
            let check = &mut self.checks[open.check];
            let (first, last) = (
                check.first.min(access.first + open.moved),
                check.last.max(access.last + open.moved),
            );
            let permission = check.permission.max(access.permission);
            let is_covered =
                (first, last, permission) == (check.first, check.last, check.permission);
            // Unrelated variables lie side by side, and a test of a constant address is cheap.
            let is_near =
                last - first < if access.origin.is_constant() { 64 } else { 1 << UNIT_BITS };
            // What is only likely to be written may well be shared for reading.
            let can_widen =
                open.is_certain || (self.is_likely_path && permission == check.permission);
            let fits = check.origin == access.origin && (is_covered || (can_widen && is_near));
            if fits {
                (check.first, check.last, check.permission) = (first, last, permission);
            }
            fits
        })
    }
}

/// The register that an instruction moves by a constant, and by how much.
fn constant_step(instruction: &Instruction) -> Option<(Gpr, i64)> {
    let first = instruction.op0_register();
    match instruction.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if first.is_gpr() => {
            Some((gpr(first), instruction.immediate(1) as i64))
        }
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if first.is_gpr() => {
            Some((gpr(first), -(instruction.immediate(1) as i64)))
        }
        Code::Push_r64
        | Code::Pushq_imm8
        | Code::Pushq_imm32
        | Code::Call_rel32_64
        | Code::Call_rm64 => Some((Gpr::Rsp, -8)),
        Code::Retnq => Some((Gpr::Rsp, 8)),
        Code::Pop_r64 if first != Register::RSP => Some((Gpr::Rsp, 8)),
        _ => None,
    }
}

/// Emits `checks`, which leave through the cold buffer if one fails. The caller ends that stub.
/// With `counts`, they also leave when the context's `accesses_left` reaches zero.
pub fn emit(
    out: &mut Output,
    lost: &mut Scratch,
    checks: &[Check],
    flags_are_live: bool,
    counts: bool,
) {
    let Output { hot, cold, .. } = out;
    let needs_rax = flags_are_live && checks.iter().any(|check| check.origin.uses(Gpr::Rax));
    if flags_are_live {
        hot.save_flags();
    }
    if needs_rax {
        hot.store(Slot::FLAGS, Gpr::Rax);
        hot.load(Gpr::Rax, Slot::SECOND_SPILL);
    }
    // Where each branch that fails has its displacement, in the hot buffer and in the cold one.
    let mut failures = Vec::new();
    let mut fail_unless_set = |out: &mut Buffer, is_hot: bool| {
        out.put(&[0x0f, 0x80 | Condition::EQUAL.0, 0, 0, 0, 0]);
        failures.push((is_hot, out.used - 4));
    };
    if counts {
        hot.decrement(Slot::ACCESSES_LEFT);
        fail_unless_set(hot, true);
    }
    for check in checks {
        let (origin, permission) = (check.origin, check.permission);
        let ends = &[check.first, check.last][usize::from(check.is_one_unit())..];
        let spare = origin.scratch().spare();
        match spare.filter(|_| ends.len() == 2 && !origin.is_constant() && !counts) {
            // Most often the next unit is held too, and where the stretch ends does not matter.
            Some(scratch) => {
                find_unit(hot, lost, scratch, origin, check.first);
                test_unit(hot, scratch, permission << AND_NEXT);
                hot.jump_if(Condition::EQUAL, cold.here());
                test_unit(cold, scratch, permission);
                fail_unless_set(cold, false);
                find_unit(cold, lost, scratch, origin, check.last);
                test_unit(cold, scratch, permission);
                cold.jump_if(Condition::NOT_EQUAL, hot.here());
                fail_unless_set(cold, false);
            }
            None => {
                for offset in ends {
                    test_address(hot, lost, check, *offset);
                    fail_unless_set(hot, true);
                }
            }
        }
    }
    let miss = cold.here();
    for (is_hot, site) in failures {
        if is_hot { &mut *hot } else { &mut *cold }.aim(site, miss);
    }
    for out in [hot, cold] {
        if needs_rax {
            out.load(Gpr::Rax, Slot::FLAGS);
        }
        if flags_are_live {
            out.restore_flags();
        }
    }
}

fn test_address(out: &mut Buffer, lost: &mut Scratch, check: &Check, offset: i64) {
    if check.origin.is_constant() {
        out.put(&[0x65, 0xf6, 0x04, 0x25]); // test byte gs:[constant]
        out.put(&unit_of(offset as u64).to_le_bytes());
        if check.origin.is_relative {
            out.note(NoteKind::Permission, 4);
        }
        out.put(&[check.permission]);
    } else {
        let scratch = check.origin.scratch().spare().unwrap_or(Gpr::R11);
        find_unit(out, lost, scratch, check.origin, offset);
        test_unit(out, scratch, check.permission);
    }
}

fn find_unit(out: &mut Buffer, lost: &mut Scratch, scratch: Gpr, origin: Origin, offset: i64) {
    const LEA: u8 = 0x8d;
    out.reload(lost, origin.scratch());
    *lost |= Scratch::of(scratch);
    out.with_address(LEA, scratch, origin.base, origin.index, offset as i32);
    if let Some(base) = origin.segment {
        out.with_slot(SlotOp::AddToRegister, scratch, base);
    }
    out.put(&[0x41, 0xc1, 0xe8 | scratch as u8 & 7, UNIT_BITS as u8]); // shr, of the low half
}

fn test_unit(out: &mut Buffer, scratch: Gpr, bits: u8) {
    out.put(&[0x65, 0x41, 0xf6, scratch as u8 & 7, bits]); // test byte gs:[scratch]
}
