//! The few instructions that the translator emits itself.
//!
//! They are encoded by hand because a general encoder builds its tables at first use, in every
//! process that is recorded.

use crate::Buffer;
use crate::bundle::{COLD_START, Note, NoteKind};
use crate::context::Slot;
use crate::scratch::Scratch;
use retake_trace_format::Gpr;

const GS: u8 = 0x65;
/// The bit of a REX prefix that makes an operation 64 bits wide.
const WIDE: u8 = 8;

/// A condition, numbered as `jcc` encodes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Condition(pub u8);

impl Condition {
    pub const BELOW: Self = Self(2);
    pub const EQUAL: Self = Self(4);
    pub const NOT_EQUAL: Self = Self(5);
    pub const BELOW_OR_EQUAL: Self = Self(6);
    pub const LESS: Self = Self(12);

    pub fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// The opcodes of `op reg, r/m` or `op r/m, reg` that are used with a slot.
#[derive(Clone, Copy)]
pub enum SlotOp {
    AddToSlot = 0x01,
    AddToRegister = 0x03,
    SubtractFromSlot = 0x29,
    SubtractFromRegister = 0x2b,
    Compare = 0x3b,
    Store = 0x89,
    Load = 0x8b,
}

/// The opcodes of the branches with an 8-bit displacement that are used.
#[derive(Clone, Copy)]
pub enum Short {
    Equal = 0x74,
    NotEqual = 0x75,
    BelowOrEqual = 0x76,
    /// Takes one from rcx, and branches unless that leaves zero.
    Loop = 0xe2,
    RcxZero = 0xe3,
    Always = 0xeb,
}

/// A short forward branch that waits for [`Buffer::land`].
#[must_use]
pub struct Pending(usize);

fn rex_w(reg: u8, index: u8, base: u8) -> u8 {
    0x48 | (reg >> 3) << 2 | (index >> 3) << 1 | base >> 3
}

impl Buffer<'_> {
    #[inline]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.bytes[self.used..self.used + bytes.len()].copy_from_slice(bytes);
        self.used += bytes.len();
    }

    /// Skips to where `offset` more bytes reach a multiple of `boundary`. Nothing runs the gap.
    pub(crate) fn align(&mut self, boundary: u64, offset: u64) {
        self.used += ((self.here() + offset).wrapping_neg() % boundary) as usize;
    }

    /// Pads, so that a displacement `offset` bytes on lies in one cache line. Other threads may
    /// be running it when it is changed, and must see it change at once.
    pub(crate) fn keep_whole(&mut self, offset: u64) {
        const NOPS: [&[u8]; 4] = [&[], &[0x90], &[0x66, 0x90], &[0x0f, 0x1f, 0x00]];
        let room = (self.here() + offset).wrapping_neg() % 64;
        self.put(NOPS.get(room as usize).copied().unwrap_or_default());
    }

    #[inline]
    fn on_slot(&mut self, opcode: u8, reg: u8, slot: Slot) {
        self.put(&[GS, rex_w(reg, 0, 0), opcode, (reg & 7) << 3 | 4, 0x25]);
        self.put(&slot.displacement());
    }

    #[inline]
    pub(crate) fn with_slot(&mut self, op: SlotOp, register: Gpr, slot: Slot) {
        self.on_slot(op as u8, register as u8, slot);
    }

    pub(crate) fn store(&mut self, slot: Slot, register: Gpr) {
        self.with_slot(SlotOp::Store, register, slot);
    }

    pub(crate) fn load(&mut self, register: Gpr, slot: Slot) {
        self.with_slot(SlotOp::Load, register, slot);
    }

    /// Gives those of the `wanted` registers that are `lost` the guest's values again.
    #[inline]
    pub(crate) fn reload(&mut self, lost: &mut Scratch, wanted: Scratch) {
        if *lost & wanted != Scratch::NONE {
            (*lost & wanted).registers().for_each(|it| self.load(it, Slot::home(it)));
            *lost = *lost & !wanted;
        }
    }

    /// `value` is sign-extended, so it must be below 2^31.
    pub(crate) fn store_constant(&mut self, slot: Slot, value: u32) {
        self.on_slot(0xc7, 0, slot);
        self.put(&value.to_le_bytes());
    }

    pub(crate) fn decrement(&mut self, slot: Slot) {
        self.on_slot(0xff, 1, slot);
    }

    /// Takes one from `slot`, in rcx and so without the flags, and jumps if that leaves zero.
    pub(crate) fn count_down_quietly(&mut self, slot: Slot, when_done: u64) {
        self.load(Gpr::Rcx, slot);
        self.put(&[0x48, 0x8d, 0x49, 0xff]); // lea rcx, [rcx - 1]
        self.store(slot, Gpr::Rcx);
        self.jump_back(Short::RcxZero, when_done);
    }

    pub(crate) fn increment(&mut self, slot: Slot) {
        self.on_slot(0xff, 0, slot);
    }

    /// For this and the next two, `amount` is below 128.
    pub(crate) fn add(&mut self, slot: Slot, amount: u8) {
        self.on_slot(0x83, 0, slot);
        self.put(&[amount]);
    }

    pub(crate) fn subtract(&mut self, slot: Slot, amount: u8) {
        self.on_slot(0x83, 5, slot);
        self.put(&[amount]);
    }

    /// In r11, and so without the flags.
    pub(crate) fn add_to_slot_quietly(&mut self, slot: Slot, amount: u8) {
        self.load(Gpr::R11, slot);
        self.put(&[0x4d, 0x8d, 0x5b, amount]); // lea r11, [r11 + amount]
        self.store(slot, Gpr::R11);
    }

    pub(crate) fn compare_with_zero(&mut self, slot: Slot) {
        self.on_slot(0x83, 7, slot);
        self.put(&[0]);
    }

    pub(crate) fn jump_through(&mut self, slot: Slot) {
        self.on_slot(0xff, 4, slot);
    }

    /// Always ten bytes.
    pub(crate) fn load_constant(&mut self, register: Gpr, value: u64) {
        self.put(&[rex_w(0, 0, register as u8), 0xb8 | register as u8 & 7]);
        self.put(&value.to_le_bytes());
    }

    /// Tells a bundle about the `length` bytes that were just emitted.
    #[inline]
    pub(crate) fn note(&mut self, kind: NoteKind, length: u64) {
        let at = (self.here() - length) as u32;
        self.notes.iter_mut().for_each(|notes| notes.push(Note { at, kind }));
    }

    /// For a value that moves with the guest's code.
    pub(crate) fn load_address(&mut self, register: Gpr, value: u64) {
        self.load_constant(register, value);
        self.note(NoteKind::Address, 8);
    }

    pub(crate) fn load_negated_address(&mut self, register: Gpr, value: u64) {
        self.load_constant(register, value);
        self.note(NoteKind::NegatedAddress, 8);
    }

    /// `opcode reg, other`, 64 bits wide. `reg` is a register's number or extends the opcode.
    pub(crate) fn on_registers(&mut self, opcode: &[u8], reg: u8, other: Gpr) {
        self.put(&[rex_w(reg, 0, other as u8)]);
        self.put(opcode);
        self.put(&[0xc0 | (reg & 7) << 3 | other as u8 & 7]);
    }

    /// `opcode register, [base + displacement]`, 64 or 32 bits wide.
    pub(crate) fn on_memory(
        &mut self,
        opcode: &[u8],
        is_wide: bool,
        register: Gpr,
        base: Gpr,
        displacement: i32,
    ) {
        let (register, base) = (register as u8, base as u8);
        self.put(&[rex_w(register, 0, base) & !if is_wide { 0 } else { WIDE }]);
        self.put(opcode);
        self.put(&[0x84 | (register & 7) << 3, 0x20 | base & 7]);
        self.put(&displacement.to_le_bytes());
    }

    pub(crate) fn copy(&mut self, to: Gpr, from: Gpr) {
        self.on_registers(&[0x8b], to as u8, from);
    }

    pub(crate) fn copy_low_half(&mut self, to: Gpr, from: Gpr) {
        let rex = self.used;
        self.copy(to, from);
        self.bytes[rex] &= !WIDE;
    }

    /// `lea to, [to + other]`, which leaves the flags alone. `to` is neither rbp nor r13.
    pub(crate) fn add_quietly(&mut self, to: Gpr, other: Gpr) {
        let (to, other) = (to as u8, other as u8);
        self.put(&[rex_w(to, other, to), 0x8d, (to & 7) << 3 | 4, (other & 7) << 3 | to & 7]);
    }

    /// `opcode register, [base + index * scale + displacement]`, 64 bits wide.
    pub(crate) fn with_address(
        &mut self,
        opcode: u8,
        register: Gpr,
        base: Option<Gpr>,
        index: Option<(Gpr, u32)>,
        displacement: i32,
    ) {
        let register = register as u8;
        if let (Some(base), None, Ok(short)) = (base, index, i8::try_from(displacement))
            && base as u8 & 7 != 4
        {
            let modrm = 0x40 | (register & 7) << 3 | base as u8 & 7;
            return self.put(&[rex_w(register, 0, base as u8), opcode, modrm, short as u8]);
        }
        let (index, scale) = index.map_or((4, 1), |(index, scale)| (index as u8, scale));
        let short = i8::try_from(displacement).ok().filter(|_| base.is_some());
        let mode = if short.is_some() { 0x40 } else { 0x80 };
        let (mode, base) = base.map_or((0x00, 5), |base| (mode, base as u8));
        let sib = (scale.trailing_zeros() as u8) << 6 | (index & 7) << 3 | base & 7;
        self.put(&[rex_w(register, index, base), opcode, mode | (register & 7) << 3 | 4, sib]);
        match short {
            Some(displacement) => self.put(&[displacement as u8]),
            None => self.put(&displacement.to_le_bytes()),
        }
    }

    /// Parks the arithmetic flags in rax, and rax in the second spill slot.
    pub(crate) fn save_flags(&mut self) {
        self.store(Slot::SECOND_SPILL, Gpr::Rax);
        self.put(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
    }

    pub(crate) fn restore_flags(&mut self) {
        self.put(&[0x04, 0x7f, 0x9e]); // add al, 127, which overflows if al is 1; sahf
        self.load(Gpr::Rax, Slot::SECOND_SPILL);
    }

    /// Returns the address of the displacement.
    pub(crate) fn displacement_to(&mut self, target: u64) -> u64 {
        self.used += 4;
        self.aim(self.used - 4, target);
        self.here() - 4
    }

    /// Changes the displacement that lies `site` bytes into the buffer.
    #[inline]
    pub(crate) fn aim(&mut self, site: usize, target: u64) {
        let at = self.address + site as u64;
        if let Some(notes) = self.notes.as_mut().filter(|_| (at ^ target) >= COLD_START) {
            notes.push(Note { at: at as u32, kind: NoteKind::Crossing });
        }
        let distance = target.wrapping_sub(at + 4) as u32;
        self.bytes[site..site + 4].copy_from_slice(&distance.to_le_bytes());
    }

    pub(crate) fn jump(&mut self, target: u64) -> u64 {
        self.put(&[0xe9]);
        self.displacement_to(target)
    }

    /// A jump that does nothing until it is aimed.
    pub(crate) fn jump_to_next(&mut self) -> u64 {
        self.keep_whole(1);
        self.jump(self.here() + 5)
    }

    /// A jump for short branches to reach, whose address is returned. Unless it `is_apart`, control
    /// passes here, so it is the operand of a no-op.
    pub(crate) fn stepping_stone(&mut self, target: u64, is_apart: bool) -> u64 {
        if !is_apart {
            self.put(&[0x0f, 0x1f, 0x84]);
        }
        self.jump(target) - 1
    }

    pub(crate) fn jump_if(&mut self, condition: Condition, target: u64) -> u64 {
        self.put(&[0x0f, 0x80 | condition.0]);
        self.displacement_to(target)
    }

    pub(crate) fn jump_back(&mut self, kind: Short, target: u64) {
        let distance = i8::try_from(target.wrapping_sub(self.here() + 2) as i64)
            .expect("a short branch spans a fixed sequence");
        self.put(&[kind as u8, distance as u8]);
    }

    pub(crate) fn skip(&mut self, kind: Short) -> Pending {
        self.put(&[kind as u8, 0]);
        Pending(self.used)
    }

    pub(crate) fn land(&mut self, Pending(from): Pending) {
        let distance =
            i8::try_from(self.used - from).expect("a short branch spans a fixed sequence");
        self.bytes[from - 1] = distance as u8;
    }
}
