//! Instructions that a runtime carries out or corrects, because their results vary, or because
//! they would expose or damage the host's state.

use crate::operand::{self, gpr};
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use retake_trace_format::{Gpr, Registers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Cpuid,
    Xgetbv,
    Rdtsc,
    Rdtscp,
    Rdpid(Destination),
    Rdrand(Destination),
    Rdseed(Destination),
    Lsl(Destination, Source),
    Pushf {
        size: u8,
    },
    Popf {
        size: u8,
    },
    Lahf,
    ReadBase(Segment, Destination),
    WriteBase(Segment, u64),
    SaveVectors {
        address: u64,
        layout: Layout,
    },
    LoadVectors {
        address: u64,
    },
    /// `int3`.
    Breakpoint,
    /// `int1`.
    DebugTrap,
    Int80,
    /// Far branches, loads of fs or gs, transactions, and the rarer uses of gs.
    Unsupported,
    /// Has run: an approximate reciprocal or square root is in this vector register.
    Estimate {
        register: u8,
        size: u8,
    },
    /// Has run: the x87 unit stored host addresses in these bytes.
    StoredPointers {
        address: u64,
        length: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Fs,
    Gs,
}

/// How an instruction of the `xsave` family arranges its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Legacy,
    Standard,
    Compacted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub register: Gpr,
    size: u8,
}

impl Destination {
    /// The whole register after `value` is written to this part of it.
    pub fn merge(self, registers: &Registers, value: u64) -> u64 {
        match self.size {
            2 => registers[self.register] & !0xffff | value & 0xffff,
            4 => value & 0xffff_ffff,
            _ => value,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Value(u64),
    Memory(u64),
}

/// When a runtime must step in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intervention {
    Instead,
    AfterEstimate,
    AfterStore,
}

pub(crate) fn intervention(instruction: &Instruction) -> Option<Intervention> {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Cpuid | Xgetbv | Rdtsc | Rdtscp | Rdpid | Rdrand | Rdseed | Lsl | Pushf | Pushfq | Popf
        | Popfq | Lahf | Rdfsbase | Rdgsbase | Wrfsbase | Wrgsbase | Fxsave | Fxsave64 | Xsave
        | Xsave64 | Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 | Xrstor | Xrstor64 | Int3 | Int1
        | Lfs | Lgs | Xbegin => Some(Intervention::Instead),
        Int if matches!(instruction.immediate8(), 3 | 0x80) => Some(Intervention::Instead),
        Mov | Pop if loads_segment(instruction) => Some(Intervention::Instead),
        _ if is_odd_branch(instruction) || operand::is_unsupported_use_of_gs(instruction) => {
            Some(Intervention::Instead)
        }
        Rcpps | Rcpss | Rsqrtps | Rsqrtss | Vrcpps | Vrcpss | Vrsqrtps | Vrsqrtss => {
            Some(Intervention::AfterEstimate)
        }
        Fnstenv | Fnsave => Some(Intervention::AfterStore),
        _ => None,
    }
}

fn loads_segment(instruction: &Instruction) -> bool {
    matches!(instruction.op0_register(), Register::FS | Register::GS)
}

/// A transfer of control that is neither a 64-bit near branch, `iretq` nor `syscall`.
fn is_odd_branch(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::IndirectBranch => instruction.code() != Code::Jmp_rm64,
        FlowControl::IndirectCall => instruction.code() != Code::Call_rm64,
        FlowControl::Return => {
            !matches!(instruction.code(), Code::Retnq | Code::Retnq_imm16 | Code::Iretq)
        }
        _ => instruction.code() == Code::Sysenter,
    }
}

/// Decodes the instruction at which generated code left with [`crate::ExitKind::Special`] or
/// [`crate::ExitKind::After`]. `code` holds the bytes at `registers.pc`. Also gives its length.
pub fn decode(code: &[u8], registers: &Registers) -> (Special, u8) {
    use Mnemonic::*;
    let instruction = Decoder::with_ip(64, code, registers.pc, DecoderOptions::NONE).decode();
    let first = instruction.op0_register();
    let destination = || Destination { register: gpr(first), size: first.size() as u8 };
    let address = |operand| {
        let value = |register, _, _| Some(value_of(register, registers));
        instruction.virtual_address(operand, 0, value).unwrap_or(0)
    };
    let save = |layout| Special::SaveVectors { address: address(0), layout };
    let special = match instruction.mnemonic() {
        Cpuid => Special::Cpuid,
        Xgetbv => Special::Xgetbv,
        Rdtsc => Special::Rdtsc,
        Rdtscp => Special::Rdtscp,
        Rdpid => Special::Rdpid(destination()),
        Rdrand => Special::Rdrand(destination()),
        Rdseed => Special::Rdseed(destination()),
        Lsl if instruction.op1_kind() == OpKind::Memory => {
            Special::Lsl(destination(), Source::Memory(address(1)))
        }
        Lsl => {
            let selector = value_of(instruction.op1_register(), registers);
            Special::Lsl(destination(), Source::Value(selector))
        }
        Pushf => Special::Pushf { size: 2 },
        Pushfq => Special::Pushf { size: 8 },
        Popf => Special::Popf { size: 2 },
        Popfq => Special::Popf { size: 8 },
        Lahf => Special::Lahf,
        Rdfsbase => Special::ReadBase(Segment::Fs, destination()),
        Rdgsbase => Special::ReadBase(Segment::Gs, destination()),
        Wrfsbase => Special::WriteBase(Segment::Fs, value_of(first, registers)),
        Wrgsbase => Special::WriteBase(Segment::Gs, value_of(first, registers)),
        Fxsave | Fxsave64 => save(Layout::Legacy),
        Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => save(Layout::Standard),
        Xsavec | Xsavec64 => save(Layout::Compacted),
        Xrstor | Xrstor64 => Special::LoadVectors { address: address(0) },
        Int if instruction.immediate8() == 0x80 => Special::Int80,
        Int | Int3 => Special::Breakpoint,
        Int1 => Special::DebugTrap,
        Rcpps | Rcpss | Rsqrtps | Rsqrtss | Vrcpps | Vrcpss | Vrsqrtps | Vrsqrtss => {
            Special::Estimate { register: first.number() as u8, size: first.size() as u8 }
        }
        Fnstenv | Fnsave => {
            let narrow = matches!(instruction.code(), Code::Fnstenv_m14byte | Code::Fnsave_m94byte);
            let (offset, length) = if narrow { (6, 8) } else { (12, 16) };
            Special::StoredPointers { address: address(0).wrapping_add(offset), length }
        }
        _ => Special::Unsupported,
    };
    (special, instruction.len() as u8)
}

pub(crate) fn value_of(register: Register, registers: &Registers) -> u64 {
    match register {
        Register::FS => registers.fs_base,
        Register::GS => registers.gs_base,
        _ if register.is_gpr() => registers[gpr(register)] & u64::MAX >> (64 - 8 * register.size()),
        _ => 0,
    }
}
