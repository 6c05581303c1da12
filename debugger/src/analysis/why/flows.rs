//! Which bytes an instruction makes from which.

use super::vector_flows;
use iced_x86::{
    ConditionCode, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, RflagsBits, UsedMemory,
};
use retake_trace_format::Gpr;

/// Registers are numbered as [`Gpr`] does, and then from these.
pub const VECTORS: u8 = 16;
const MASKS: u8 = 48;
/// Each flag counts as one of its bytes.
pub const FLAGS: u8 = 56;
/// All of the x87 and MMX registers.
pub const X87: u8 = 57;

const ARITHMETIC_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Register(u8),
    /// An index into [`Semantics::memory`].
    Memory(u8),
}

/// Some bytes of an operand, with a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub home: Home,
    pub bytes: u64,
}

pub fn low_bytes(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

impl Part {
    pub fn gpr(register: Gpr, size: usize) -> Self {
        Self { home: Home::Register(register as u8), bytes: low_bytes(size) }
    }

    /// `None` for a register that holds no data, such as a segment's.
    pub fn register(register: Register) -> Option<Self> {
        use Register::{AH, BH, CH, DH};
        let number = match register {
            _ if register.is_gpr() => register.full_register().number() as u8,
            _ if register.is_vector_register() => VECTORS + register.number() as u8,
            _ if register.is_k() => MASKS + register.number() as u8,
            _ if register.is_st() || register.is_mm() => X87,
            _ => return None,
        };
        let bytes = low_bytes(register.size()) << u8::from(matches!(register, AH | BH | CH | DH));
        Some(Self { home: Home::Register(number), bytes })
    }

    pub fn flags(bits: u32) -> Option<Self> {
        let bytes = u64::from(bits & ARITHMETIC_FLAGS);
        (bytes != 0).then_some(Self { home: Home::Register(FLAGS), bytes })
    }

    pub fn size(self) -> usize {
        self.bytes.count_ones() as usize
    }

    /// Up to `size` of its bytes, from `offset` on.
    pub fn slice(self, offset: usize, size: usize) -> Self {
        let start = self.bytes.trailing_zeros() + offset as u32;
        Self { bytes: self.bytes & low_bytes(size).unbounded_shl(start), ..self }
    }
}

/// Which bytes of the sources a byte of the result depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Those of the same lane, which has this many.
    Lanes(usize),
    /// Those that are not above it.
    Carry,
    Whole,
}

#[derive(Clone, Debug)]
pub struct Flow {
    pub to: Part,
    pub from: Vec<Part>,
    pub spread: Spread,
    /// It takes place only with this outcome of a `cmov` or a `cmpxchg`.
    pub when: Option<bool>,
    /// The zeros above a narrow result, which explain nothing.
    pub is_filler: bool,
}

impl Flow {
    pub fn new(to: Part, from: impl IntoIterator<Item = Part>, spread: Spread) -> Self {
        Self { to, from: from.into_iter().collect(), spread, when: None, is_filler: false }
    }

    pub fn copy(to: Part, from: impl IntoIterator<Item = Part>) -> Self {
        Self::new(to, from, Spread::Lanes(1))
    }

    fn when(self, outcome: bool) -> Self {
        Self { when: Some(outcome), ..self }
    }

    /// What these bytes of the result were made from.
    pub fn sources(&self, wanted: u64) -> impl Iterator<Item = Part> {
        let own = wanted.unbounded_shr(self.to.bytes.trailing_zeros());
        let needed = match self.spread {
            Spread::Lanes(1) => own,
            Spread::Lanes(size) => {
                let lanes = (0..64).step_by(size).map(|start| low_bytes(size) << start);
                lanes.filter(|lane| lane & own != 0).fold(0, |all, lane| all | lane)
            }
            Spread::Carry => u64::MAX.unbounded_shr(own.leading_zeros()),
            Spread::Whole => u64::MAX,
        };
        let narrowed = move |part: &Part| Part {
            bytes: part.bytes & needed.unbounded_shl(part.bytes.trailing_zeros()),
            ..*part
        };
        self.from.iter().map(narrowed).filter(|part| part.bytes != 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It saves or restores a register, or the address to return to.
    Saving,
    Copy,
    Work,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryOperand {
    pub size: usize,
    pub base: Option<Part>,
    pub index: Option<Part>,
    /// Its address is relative to the stack pointer or the frame pointer.
    pub is_in_frame: bool,
    reads: bool,
    writes: bool,
}

#[derive(Clone, Debug)]
pub struct Semantics {
    pub flows: Vec<Flow>,
    pub kind: Kind,
    /// In the order of an observed run's addresses.
    pub memory: Vec<MemoryOperand>,
    /// What chooses the way of a branch, or the source of a `cmov`.
    pub deciders: Vec<Part>,
    /// It looks at many bytes at once, as `strlen` does, of which few need to matter.
    pub is_loose: bool,
    /// It takes the address of something in its own frame.
    pub takes_local: bool,
    /// The address that it takes, if that is relative to the instruction.
    pub takes_static: Option<u64>,
    /// It is a `push` or a `call`.
    pub is_push: bool,
}

fn reads(access: OpAccess) -> bool {
    use OpAccess::{CondRead, CondWrite, Read, ReadCondWrite, ReadWrite};
    matches!(access, Read | CondRead | CondWrite | ReadWrite | ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// With a bit for each register.
pub fn written_registers(factory: &mut InstructionInfoFactory, instruction: &Instruction) -> u64 {
    let operands = Operands::new(instruction, factory.info(instruction), false);
    operands.outputs().into_iter().fold(0, |all, part| match part.home {
        Home::Register(number) => all | 1 << number,
        Home::Memory(_) => all,
    })
}

/// One instruction's operands. The stack pointer and the frame pointer are never among them.
pub struct Operands<'i> {
    pub instruction: &'i Instruction,
    info: &'i InstructionInfo,
    has_frame_pointer: bool,
    memory: Vec<MemoryOperand>,
}

impl<'i> Operands<'i> {
    pub fn new(
        instruction: &'i Instruction,
        info: &'i InstructionInfo,
        has_frame_pointer: bool,
    ) -> Self {
        let mut operands = Self { instruction, info, has_frame_pointer, memory: Vec::new() };
        let describe = |used: &UsedMemory| MemoryOperand {
            size: used.memory_size().size().min(64),
            base: operands.register(used.base()),
            index: operands.register(used.index()),
            is_in_frame: operands.is_of_frame(used.base()),
            reads: reads(used.access()),
            writes: writes(used.access()),
        };
        let used = info.used_memory().iter().map(describe);
        operands.memory = used.filter(|it| it.reads || it.writes).collect();
        operands
    }

    fn is_of_frame(&self, register: Register) -> bool {
        register == Register::RSP || (register == Register::RBP && self.has_frame_pointer)
    }

    fn register(&self, register: Register) -> Option<Part> {
        Part::register(register).filter(|_| !self.is_of_frame(register))
    }

    fn memory(&self, is_written: bool) -> Option<Part> {
        let is_it = |it: &MemoryOperand| if is_written { it.writes } else { it.reads };
        let index = self.memory.iter().position(is_it)?;
        Some(Part { home: Home::Memory(index as u8), bytes: low_bytes(self.memory[index].size) })
    }

    /// `None` for an immediate.
    pub fn source(&self, operand: u32) -> Option<Part> {
        match self.instruction.try_op_kind(operand).ok()? {
            _ if operand >= self.instruction.op_count() => None,
            OpKind::Register => self.register(self.instruction.op_register(operand)),
            OpKind::Memory | OpKind::MemorySegRSI => self.memory(false),
            _ => None,
        }
    }

    pub fn target(&self) -> Option<Part> {
        match self.instruction.op0_kind() {
            OpKind::Register => self.register(self.instruction.op0_register()),
            _ => self.memory(true),
        }
    }

    /// All that it reads, apart from what only makes an address.
    pub fn inputs(&self) -> Vec<Part> {
        let mut used = self.info.used_registers().to_vec();
        for addressing in self.info.used_memory().iter().flat_map(|it| [it.base(), it.index()]) {
            let found = used
                .iter()
                .position(|it| (it.register(), it.access()) == (addressing, OpAccess::Read));
            found.map(|index| used.remove(index));
        }
        let registers = used.iter().filter(|it| reads(it.access()));
        let registers = registers.filter_map(|it| self.register(it.register()));
        let flags = Part::flags(self.instruction.rflags_read());
        registers.chain(self.memory(false)).chain(flags).collect()
    }

    pub fn outputs(&self) -> Vec<Part> {
        let registers = self.info.used_registers().iter().filter(|it| writes(it.access()));
        let registers = registers.filter_map(|it| self.register(it.register()));
        let flags = Part::flags(self.instruction.rflags_modified());
        registers.chain(self.memory(true)).chain(flags).collect()
    }

    /// `flows`, and then what else it writes: zeros above its target, and the rest from `inputs`.
    fn completed(&self, mut flows: Vec<Flow>) -> Vec<Flow> {
        for output in self.outputs() {
            let own = flows.iter().filter(|flow| flow.to.home == output.home);
            let covered = own.fold(0, |all, flow| all | flow.to.bytes);
            let rest = Part { bytes: output.bytes & !covered, ..output };
            let is_zeroed = covered != 0 && rest.bytes >> 4 != 0 && rest.bytes > covered;
            match (covered, is_zeroed) {
                (0, _) => flows.push(Flow::new(output, self.inputs(), Spread::Whole)),
                (_, true) => flows.push(Flow { is_filler: true, ..Flow::copy(rest, None) }),
                _ => {}
            }
        }
        flows
    }

    fn shift(&self, target: Part, is_left: bool) -> Option<Vec<Flow>> {
        let (bits, size) = (self.instruction.try_immediate(1).ok()? as usize, target.size());
        let source = self.source(0)?;
        let count = Some(bits / 8).filter(|count| bits % 8 == 0 && (1..size).contains(count))?;
        let (to, from, zeros) = match is_left {
            true => (target.slice(count, size), source, target.slice(0, count)),
            false => (
                target.slice(0, size - count),
                source.slice(count, size),
                target.slice(size - count, size),
            ),
        };
        Some(vec![Flow::copy(to, [from]), Flow { is_filler: true, ..Flow::copy(zeros, None) }])
    }

    /// A byte that an immediate sets or clears whole depends on nothing.
    fn masking(&self, target: Part, absorbing: u8) -> Option<Vec<Flow>> {
        let mask = self.instruction.try_immediate(1).ok()?.to_le_bytes();
        let is_kept = |index: &usize| mask[*index] != absorbing;
        let is_constant = !(0..target.size()).any(|index| is_kept(&index));
        let byte = |index| {
            let source = self.source(0).filter(|_| is_kept(&index));
            let flow = Flow::copy(target.slice(index, 1), source.map(|it| it.slice(index, 1)));
            Flow { is_filler: source.is_none() && !is_constant, ..flow }
        };
        Some((0..target.size()).map(byte).collect())
    }

    fn extension(target: Part, source: Part) -> Vec<Flow> {
        let (size, sign) = (source.size(), source.slice(source.size() - 1, 1));
        let high = Flow::new(target.slice(size, 8), [sign], Spread::Whole);
        vec![Flow::copy(target.slice(0, size), [source]), high]
    }

    /// `None` if nothing more is known than that all of its outputs depend on all of its inputs.
    fn particular(&self) -> Option<(Kind, Vec<Flow>)> {
        use Mnemonic::*;
        let (instruction, [first, second]) = (self.instruction, [0, 1].map(|it| self.source(it)));
        let rax = |size| Part::gpr(Gpr::Rax, size);
        match instruction.mnemonic() {
            Push => return Some((Kind::Saving, vec![Flow::copy(self.memory(true)?, first)])),
            Call => return Some((Kind::Saving, vec![Flow::copy(self.memory(true)?, None)])),
            Pop => {
                // The caller need not have a frame pointer.
                let target = Part::register(instruction.op0_register()).or(self.target())?;
                return Some((Kind::Saving, vec![Flow::copy(target, self.memory(false))]));
            }
            Leave => {
                let restored = Flow::copy(Part::gpr(Gpr::Rbp, 8), self.memory(false));
                return Some((Kind::Saving, vec![restored]));
            }
            Cdqe => return Some((Kind::Copy, Self::extension(rax(8), rax(4)))),
            Cwde => return Some((Kind::Copy, Self::extension(rax(4), rax(2)))),
            _ => {}
        }
        let target = self.target()?;
        let work = |flows| Some((Kind::Work, flows));
        let spreading = |spread| work(vec![Flow::new(target, self.inputs(), spread)]);
        match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq
                if instruction.is_string_instruction() =>
            {
                Some((Kind::Copy, vec![Flow::copy(target, second)]))
            }
            Mov | Movnti => Some((Kind::Copy, vec![Flow::copy(target, second)])),
            Movzx => Some((Kind::Copy, vec![Flow::copy(target.slice(0, second?.size()), second)])),
            Movsx | Movsxd => Some((Kind::Copy, Self::extension(target, second?))),
            Xchg => {
                Some((Kind::Copy, vec![Flow::copy(target, second), Flow::copy(second?, first)]))
            }
            Xadd => work(vec![
                Flow::new(target, [first?, second?], Spread::Carry),
                Flow::copy(second?, first),
            ]),
            Cmpxchg => work(vec![
                Flow::copy(target, second).when(true),
                Flow::copy(rax(target.size()), first).when(false),
            ]),
            Or => self.masking(target, 0xff).map_or_else(|| spreading(Spread::Lanes(1)), work),
            And => self.masking(target, 0).map_or_else(|| spreading(Spread::Lanes(1)), work),
            Xor | Not => spreading(Spread::Lanes(1)),
            Sbb if first == second => {
                work(vec![Flow::new(target, Part::flags(RflagsBits::CF), Spread::Whole)])
            }
            Shl => work(self.shift(target, true)?),
            Shr => work(self.shift(target, false)?),
            Add | Sub | Inc | Dec | Neg | Lea => spreading(Spread::Carry),
            Imul if instruction.op_count() > 1 => spreading(Spread::Carry),
            _ if self.is_cmov() => work(vec![Flow::copy(target, second).when(true)]),
            _ => vector_flows::of(self, target),
        }
    }

    fn is_cmov(&self) -> bool {
        self.instruction.condition_code() != ConditionCode::None
            && self.instruction.op_count() == 2
            && self.target().is_some_and(|it| it.home != Home::Register(X87))
    }

    pub fn semantics(self) -> Semantics {
        let (kind, flows) = self.particular().unwrap_or((Kind::Work, Vec::new()));
        let deciders = match self.instruction.flow_control() {
            FlowControl::IndirectBranch | FlowControl::IndirectCall => {
                self.source(0).into_iter().collect()
            }
            FlowControl::Return | FlowControl::ConditionalBranch => self.inputs(),
            _ if self.is_cmov() => {
                Part::flags(self.instruction.rflags_read()).into_iter().collect()
            }
            _ => Vec::new(),
        };
        // A string move's pointers only advance, and `vzeroupper` keeps all that matters.
        let is_complete = self.instruction.mnemonic() == Mnemonic::Vzeroupper
            || (self.instruction.is_string_instruction() && kind == Kind::Copy);
        Semantics {
            flows: if is_complete { flows } else { self.completed(flows) },
            kind,
            deciders,
            is_loose: vector_flows::is_loose(self.instruction),
            takes_local: match self.instruction.mnemonic() {
                Mnemonic::Lea => self.is_of_frame(self.instruction.memory_base()),
                _ => self.is_of_frame(self.instruction.op1_register()),
            },
            takes_static: (self.instruction.mnemonic() == Mnemonic::Lea
                && self.instruction.is_ip_rel_memory_operand())
            .then(|| self.instruction.ip_rel_memory_address()),
            is_push: matches!(self.instruction.mnemonic(), Mnemonic::Push | Mnemonic::Call),
            memory: self.memory,
        }
    }
}
