//! Compiles a condition by following each path through it, with a stack of what is known.
//!
//! A path fires where it meets anything that is not compiled, and the runtime then decides. Only
//! loads can fault, and none is left out, since a condition that cannot be evaluated holds.

use super::{Binary, Filter, Op, extend};
use crate::Buffer;
use crate::assembler::Condition;
use crate::context::Slot;
use alloc::vec::Vec;
use retake_trace_format::Gpr::{self, Rax, Rcx, Rdx, Rsp};

/// Paths fire once there is this much code, or at an operation with this index.
const MAX_BYTES: usize = 1024;
const MAX_OPS: usize = 1024;
/// More than one operation and a jump take.
const SLACK: usize = 256;
const JUMP_BYTES: usize = 5;

/// Opcodes of the form `op register, r/m`. Bits 3 to 5 select the same with an immediate.
const ADD: u8 = 0x03;
const OR: u8 = 0x0b;
const AND: u8 = 0x23;
const SUBTRACT: u8 = 0x2b;
const XOR: u8 = 0x33;
const COMPARE: u8 = 0x3b;
const EXCHANGE: u8 = 0x87;
/// The opcode extensions of shifts.
const LEFT: u8 = 4;
const RIGHT: u8 = 5;
const RIGHT_SIGNED: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Word {
    Constant(u64),
    /// A register of the guest, plus a constant.
    Sum(Gpr, i32),
    /// In the register that belongs to its place on the stack.
    Held,
    /// 1 if the flags meet this. Only the top word can be one.
    Test(Condition),
}

/// Where control goes when a path has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Pass,
    Fire,
    /// To this offset, where the same has been compiled before.
    Join(usize),
}

/// The index of the next operation, and the stack before it.
type State = (usize, Vec<Word>);

pub(super) struct Compiler<'a> {
    ops: &'a [Op],
    /// Its addresses are offsets.
    out: Buffer<'a>,
    filter: Filter,
    /// One for each place on the stack. The condition reads none of them.
    homes: Vec<Gpr>,
    stack: Vec<Word>,
    compiled: Vec<(State, usize)>,
    /// Branches whose targets are still to be compiled, and those that pass.
    branches: Vec<(usize, State)>,
    passing_sites: Vec<usize>,
}

impl Compiler<'_> {
    pub fn compile(ops: &[Op]) -> Option<Filter> {
        // Division and shifts need the first three.
        let is_free =
            |it: &Gpr| ![Rax, Rcx, Rdx, Rsp].contains(it) && !ops.contains(&Op::Register(*it));
        let mut room = [0; MAX_BYTES + SLACK];
        let mut compiler = Compiler {
            ops,
            out: Buffer::new(&mut room, 0),
            filter: Filter::default(),
            homes: Gpr::ALL.into_iter().rev().filter(is_free).collect(),
            stack: Vec::new(),
            compiled: Vec::new(),
            branches: Vec::new(),
            passing_sites: Vec::new(),
        };
        let end = compiler.path(0);
        compiler.jump(end);
        while let Some((site, (next, stack))) = compiler.branches.pop() {
            let start = compiler.out.used;
            compiler.stack = stack;
            let end = compiler.path(next);
            if compiler.out.used == start {
                compiler.aim(site, end);
            } else {
                compiler.aim(site, End::Join(start));
                compiler.jump(end);
            }
        }
        compiler.finish()
    }

    fn finish(mut self) -> Option<Filter> {
        let last_site = *self.passing_sites.iter().max()?;
        // The code ends with a jump, which is needless if it passes.
        let is_needless = last_site + 4 == self.out.used;
        let length = self.out.used - if is_needless { JUMP_BYTES } else { 0 };
        for site in self.passing_sites {
            self.out.aim(site, length as u64);
        }
        Some(Filter { code: self.out.bytes[..length].into(), ..self.filter })
    }

    fn aim(&mut self, site: usize, end: End) {
        match end {
            End::Pass => self.passing_sites.push(site),
            End::Fire => self.filter.firing_sites.push(site),
            End::Join(offset) => self.out.aim(site, offset as u64),
        }
    }

    fn jump(&mut self, end: End) {
        let site = self.out.jump(0);
        self.aim(site as usize, end);
    }

    fn fire_if(&mut self, condition: Condition) {
        let site = self.out.jump_if(condition, 0);
        self.aim(site as usize, End::Fire);
    }

    fn path(&mut self, mut next: usize) -> End {
        loop {
            let (state, start) = ((next, self.stack.clone()), self.out.used);
            if let Some((_, offset)) = self.compiled.iter().find(|(it, _)| *it == state) {
                return End::Join(*offset);
            }
            let after = match self.ops.get(next) {
                None => return self.result(),
                Some(_) if start >= MAX_BYTES || next >= MAX_OPS => None,
                Some(op) => self.operation(*op, next),
            };
            let Some(after) = after else { return End::Fire };
            if self.out.used > start {
                self.compiled.push((state, start));
            }
            next = after;
        }
    }

    fn result(&mut self) -> End {
        match self.stack.last() {
            Some(Word::Constant(0)) => End::Pass,
            None | Some(Word::Constant(_)) => End::Fire,
            Some(_) if self.out.used >= MAX_BYTES => End::Fire,
            Some(_) => {
                let condition = self.test(self.stack.len() - 1);
                self.fire_if(condition);
                End::Pass
            }
        }
    }

    /// Returns the index of the next one, or `None` to fire.
    fn operation(&mut self, op: Op, index: usize) -> Option<usize> {
        let top = self.stack.len().checked_sub(1);
        if let Some(Word::Test(_)) = self.stack.last() {
            match op {
                Op::SignExtend(2..) | Op::ZeroExtend(1..) => return Some(index + 1),
                Op::Not | Op::Jump(_) | Op::JumpIf(_) => {}
                _ => _ = self.hold(top?),
            }
        }
        match op {
            Op::Constant(value) => _ = self.push(Word::Constant(value))?,
            Op::Register(Rax) => self.push_slot(Slot::SECOND_SPILL)?,
            Op::Register(register) => _ = self.push(Word::Sum(register, 0))?,
            Op::FsBase => self.push_slot(Slot::FS_BASE)?,
            Op::Pc => {
                let place = self.push(Word::Held)?;
                let home = self.home(place);
                self.out.load_constant(home, 0);
                self.filter.pc_sites.push(self.out.used - 8);
            }
            // Only the arithmetic ones are at hand.
            Op::Flags => return None,
            Op::Load(size) => self.load(top?, size)?,
            Op::SignExtend(bits) => self.extend(top?, bits, true),
            Op::ZeroExtend(bits) => self.extend(top?, bits, false),
            Op::Not => {
                self.stack[top?] = match self.stack[top?] {
                    Word::Constant(value) => Word::Constant((value == 0).into()),
                    _ => Word::Test(self.test(top?).negated()),
                }
            }
            Op::Binary(binary) => {
                let left = top?.checked_sub(1)?;
                self.stack[left] = self.binary(binary, left, left + 1)?;
                self.stack.pop();
            }
            Op::Pick(depth) => {
                let from = top?.checked_sub(depth.into())?;
                let to = self.push(self.stack[from])?;
                self.copy_if_held(to, from);
            }
            Op::Pop => _ = self.stack.pop()?,
            Op::Sink(depth) => {
                (top?.checked_sub(depth.into())?..top?).rev().for_each(|lower| self.swap(lower))
            }
            // The runtime counts the steps of a loop.
            Op::Jump(target) | Op::JumpIf(target) if usize::from(target) <= index => return None,
            Op::Jump(target) => return Some(target.into()),
            Op::JumpIf(target) => {
                if let Word::Constant(value) = self.stack[top?] {
                    self.stack.pop();
                    return Some(if value == 0 { index + 1 } else { target.into() });
                }
                let condition = self.test(top?);
                self.stack.pop();
                let site = self.out.jump_if(condition, 0) as usize;
                self.branches.push((site, (target.into(), self.stack.clone())));
            }
        }
        Some(index + 1)
    }

    /// Returns its place.
    fn push(&mut self, word: Word) -> Option<usize> {
        let place = self.stack.len();
        (place < self.homes.len()).then(|| {
            self.stack.push(word);
            place
        })
    }

    fn push_slot(&mut self, slot: Slot) -> Option<()> {
        let place = self.push(Word::Held)?;
        let home = self.home(place);
        self.out.load(home, slot);
        Some(())
    }

    fn home(&mut self, place: usize) -> Gpr {
        self.filter.borrowed.add(self.homes[place]);
        self.homes[place]
    }

    /// Puts a word in its own register, where it may be changed.
    fn hold(&mut self, place: usize) -> Gpr {
        let home = self.home(place);
        match core::mem::replace(&mut self.stack[place], Word::Held) {
            Word::Constant(value) => self.out.load_constant(home, value),
            Word::Sum(base, 0) => self.out.copy(home, base),
            Word::Sum(base, offset) => self.out.with_address(0x8d, home, Some(base), None, offset),
            Word::Held => {}
            Word::Test(condition) => {
                self.out.on_registers(&[0x0f, 0x90 | condition.0], 0, home); // setcc
                self.out.on_registers(&[0x0f, 0xb6], home as u8, home); // movzx
            }
        }
        home
    }

    /// A register from which a word can be read.
    fn source(&mut self, place: usize) -> Gpr {
        if let Word::Sum(register, 0) = self.stack[place] { register } else { self.hold(place) }
    }

    fn immediate(&self, place: usize) -> Option<i32> {
        let Word::Constant(value) = self.stack[place] else { return None };
        (value as i64).try_into().ok()
    }

    /// Returns what the flags meet if the word is not zero.
    fn test(&mut self, place: usize) -> Condition {
        if let Word::Test(condition) = self.stack[place] {
            return condition;
        }
        let register = self.source(place);
        self.out.on_registers(&[0x85], register as u8, register);
        Condition::NOT_EQUAL
    }

    fn copy_if_held(&mut self, to: usize, from: usize) {
        if self.stack[to] == Word::Held {
            let (to, from) = (self.home(to), self.home(from));
            self.out.copy(to, from);
        }
    }

    fn swap(&mut self, lower: usize) {
        self.stack.swap(lower, lower + 1);
        if self.stack[lower..lower + 2] == [Word::Held; 2] {
            self.out.on_registers(&[EXCHANGE], self.homes[lower] as u8, self.homes[lower + 1]);
        } else {
            self.copy_if_held(lower, lower + 1);
            self.copy_if_held(lower + 1, lower);
        }
    }

    fn load(&mut self, place: usize, size: u8) -> Option<()> {
        let opcode: &[u8] = match size {
            1 => &[0x0f, 0xb6],
            2 => &[0x0f, 0xb7],
            4 | 8 => &[0x8b],
            _ => return None,
        };
        let (base, offset) = match self.stack[place] {
            Word::Sum(base, offset) => (base, offset),
            _ => (self.hold(place), 0),
        };
        let home = self.home(place);
        self.out.on_memory(opcode, size == 8, home, base, offset);
        self.stack[place] = Word::Held;
        Some(())
    }

    fn extend(&mut self, place: usize, bits: u8, is_signed: bool) {
        self.stack[place] = match (self.stack[place], bits) {
            (word, 64..) => word,
            (_, 0) => Word::Constant(0),
            (Word::Constant(value), _) => Word::Constant(extend(value, bits, is_signed)),
            (_, 8 | 16 | 32) => {
                let (from, to) = (self.source(place), self.home(place));
                let signed = u8::from(is_signed) << 3;
                match bits {
                    8 => self.out.on_registers(&[0x0f, 0xb6 | signed], to as u8, from),
                    16 => self.out.on_registers(&[0x0f, 0xb7 | signed], to as u8, from),
                    _ if is_signed => self.out.on_registers(&[0x63], to as u8, from),
                    _ => self.out.copy_low_half(to, from),
                }
                Word::Held
            }
            _ => {
                self.shift_by(LEFT, place, 64 - bits);
                self.shift_by(if is_signed { RIGHT_SIGNED } else { RIGHT }, place, 64 - bits)
            }
        }
    }

    fn binary(&mut self, binary: Binary, left: usize, right: usize) -> Option<Word> {
        match (self.stack[left], self.stack[right], binary) {
            (Word::Constant(a), Word::Constant(b), _) => {
                return binary.apply(a, b).map(Word::Constant);
            }
            (Word::Sum(base, a), Word::Constant(b), Binary::Add | Binary::Subtract) => {
                if let Ok(offset) = (binary.apply(a as u64, b)? as i64).try_into() {
                    return Some(Word::Sum(base, offset));
                }
            }
            _ => {}
        }
        Some(match binary {
            Binary::Add => self.arithmetic(ADD, left, right),
            Binary::Subtract => self.arithmetic(SUBTRACT, left, right),
            Binary::And => self.arithmetic(AND, left, right),
            Binary::Or => self.arithmetic(OR, left, right),
            Binary::Xor => self.arithmetic(XOR, left, right),
            Binary::Multiply => self.multiply(left, right),
            Binary::Divide => self.divide(left, right, false, Rax)?,
            Binary::DivideSigned => self.divide(left, right, true, Rax)?,
            Binary::Remainder => self.divide(left, right, false, Rdx)?,
            Binary::RemainderSigned => self.divide(left, right, true, Rdx)?,
            Binary::ShiftLeft => self.shift(LEFT, left, right)?,
            Binary::ShiftRight => self.shift(RIGHT, left, right)?,
            Binary::ShiftRightSigned => self.shift(RIGHT_SIGNED, left, right)?,
            Binary::Equal => self.compare(Condition::EQUAL, left, right),
            Binary::Below => self.compare(Condition::BELOW, left, right),
            Binary::Less => self.compare(Condition::LESS, left, right),
        })
    }

    fn with_immediate(&mut self, opcode: u8, register: Gpr, value: i32) {
        self.out.on_registers(&[0x81], opcode >> 3, register);
        self.out.put(&value.to_le_bytes());
    }

    fn with_word(&mut self, opcode: u8, register: Gpr, place: usize) {
        if let Some(value) = self.immediate(place) {
            return self.with_immediate(opcode, register, value);
        }
        let other = self.source(place);
        self.out.on_registers(&[opcode], register as u8, other);
    }

    fn arithmetic(&mut self, opcode: u8, left: usize, right: usize) -> Word {
        let register = self.hold(left);
        self.with_word(opcode, register, right);
        Word::Held
    }

    fn compare(&mut self, condition: Condition, left: usize, right: usize) -> Word {
        let register = self.source(left);
        self.with_word(COMPARE, register, right);
        Word::Test(condition)
    }

    fn multiply(&mut self, left: usize, right: usize) -> Word {
        if let Some(value) = self.immediate(right) {
            let (from, to) = (self.source(left), self.home(left));
            self.out.on_registers(&[0x69], to as u8, from);
            self.out.put(&value.to_le_bytes());
        } else {
            let (to, by) = (self.hold(left), self.source(right));
            self.out.on_registers(&[0x0f, 0xaf], to as u8, by);
        }
        Word::Held
    }

    /// `result` is where the processor leaves the part that is wanted.
    fn divide(&mut self, left: usize, right: usize, is_signed: bool, result: Gpr) -> Option<Word> {
        // A signed division by -1 can overflow.
        let faulting: &[i32] = if is_signed { &[0, -1] } else { &[0] };
        if self.immediate(right).is_some_and(|value| faulting.contains(&value)) {
            return None;
        }
        let is_known = matches!(self.stack[right], Word::Constant(_));
        let (dividend, divisor) = (self.hold(left), self.hold(right));
        for value in faulting.iter().filter(|_| !is_known) {
            self.with_immediate(COMPARE, divisor, *value);
            self.fire_if(Condition::EQUAL);
        }
        let out = &mut self.out;
        out.store(Slot::borrowed(Rdx), Rdx);
        out.on_registers(&[EXCHANGE], Rax as u8, dividend);
        out.put(if is_signed { &[0x48, 0x99] } else { &[0x31, 0xd2] }); // cqo, or xor edx, edx
        out.on_registers(&[0xf7], 6 + u8::from(is_signed), divisor);
        out.copy(divisor, result);
        out.copy(Rax, dividend);
        out.copy(dividend, divisor);
        out.load(Rdx, Slot::borrowed(Rdx));
        Some(Word::Held)
    }

    fn shift_by(&mut self, kind: u8, place: usize, count: u8) -> Word {
        let register = self.hold(place);
        self.out.on_registers(&[0xc1], kind, register);
        self.out.put(&[count]);
        Word::Held
    }

    /// The processor would take a count above 63 modulo 64.
    fn shift(&mut self, kind: u8, left: usize, right: usize) -> Option<Word> {
        if let Word::Constant(count) = self.stack[right] {
            return (count < 64).then(|| self.shift_by(kind, left, count as u8));
        }
        let (register, count) = (self.hold(left), self.hold(right));
        self.with_immediate(COMPARE, count, 64);
        self.fire_if(Condition::BELOW.negated());
        self.out.on_registers(&[EXCHANGE], Rcx as u8, count);
        self.out.on_registers(&[0xd3], kind, register);
        self.out.copy(Rcx, count);
        Some(Word::Held)
    }
}
