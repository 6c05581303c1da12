//! The registers by their names in expressions, with the types that gdb gives them.

use crate::Value;
use crate::types::{Kind, Signature, Type};
use crate::value::Contents;
use retake_symbols::Frame;
use retake_trace_format::Gpr;

/// In the order of [`Gpr`]: the whole register, and its low 32, 16 and 8 bits.
const LEGACY: [[&str; 4]; 8] = [
    ["rax", "eax", "ax", "al"],
    ["rcx", "ecx", "cx", "cl"],
    ["rdx", "edx", "dx", "dl"],
    ["rbx", "ebx", "bx", "bl"],
    ["rsp", "esp", "", "spl"],
    ["rbp", "ebp", "bp", "bpl"],
    ["rsi", "esi", "si", "sil"],
    ["rdi", "edi", "di", "dil"],
];

pub const DWARF_XMM0: u16 = 17;
pub const DWARF_ST0: u16 = 33;

#[derive(Clone, Copy)]
pub enum Register {
    /// `size` bytes, after `skipped` low ones.
    General {
        register: Gpr,
        size: u64,
        skipped: u64,
    },
    Pc,
    Flags,
    FsBase,
    Xmm(u16),
    Ymm(u16),
    X87(u16),
    Mxcsr,
}

impl Register {
    pub fn named(name: &str) -> Option<Self> {
        let general = |index: usize, size, skipped| {
            Some(Self::General { register: Gpr::ALL[index], size, skipped })
        };
        let numbered =
            |prefix, count| name.strip_prefix(prefix)?.parse().ok().filter(|index| *index < count);
        match name {
            "" => return None,
            "pc" | "rip" => return Some(Self::Pc),
            "sp" => return general(Gpr::Rsp as usize, 8, 0),
            "fp" => return general(Gpr::Rbp as usize, 8, 0),
            "eflags" | "ps" => return Some(Self::Flags),
            "fs_base" => return Some(Self::FsBase),
            "mxcsr" => return Some(Self::Mxcsr),
            _ => {}
        }
        for (index, names) in LEGACY.iter().enumerate() {
            if let Some(width) = names.iter().position(|known| *known == name) {
                return general(index, 8 >> width, 0);
            }
        }
        if let Some(index) = ["ah", "ch", "dh", "bh"].iter().position(|known| *known == name) {
            return general(index, 1, 1);
        }
        for (suffix, size) in [("", 8), ("d", 4), ("w", 2), ("l", 1), ("b", 1)] {
            if let Some(index) = (8..16).find(|index| name == format!("r{index}{suffix}")) {
                return general(index, size, 0);
            }
        }
        let vector = numbered("xmm", 16).map(Self::Xmm).or(numbered("ymm", 16).map(Self::Ymm));
        vector.or(numbered("st", 8).map(Self::X87))
    }

    /// The general register with this DWARF number.
    pub fn from_dwarf(number: u16) -> Option<Gpr> {
        use Gpr::*;
        [Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15]
            .get(usize::from(number))
            .copied()
    }

    pub fn ty(self) -> Type {
        let integer = |size: u64| {
            Type::named(&format!("int{}_t", size * 8), Kind::Integer { is_signed: true }, size)
        };
        match self {
            Self::General { register: Gpr::Rsp | Gpr::Rbp, size: 8, .. } => Type::void().pointer(),
            Self::General { size, .. } => integer(size),
            Self::Pc => {
                let (result, parameters) = (Type::void(), Vec::new());
                Type::function(Signature {
                    result,
                    parameters,
                    is_variadic: true,
                    is_prototyped: false,
                })
                .pointer()
            }
            Self::Flags => Type::named("i386_eflags", Kind::Flags, 4),
            Self::FsBase => integer(8),
            Self::Mxcsr => integer(4),
            Self::X87(_) => Type::float(16, false),
            Self::Xmm(_) | Self::Ymm(_) => {
                let size = if matches!(self, Self::Xmm(_)) { 16 } else { 32 };
                let floats =
                    [("float", Type::float(4, false), 4), ("double", Type::float(8, false), 8)];
                let floats = floats.map(|(name, ty, width)| (name.to_string(), ty, width));
                let integers = [1, 2, 4, 8, 16]
                    .map(|width| (format!("int{}", width * 8), integer(width), width));
                let lanes = floats.into_iter().chain(integers).map(|(name, ty, width)| {
                    match size / width {
                        1 => ("uint128".into(), Type::integer(16, false, false)),
                        count => (format!("v{count}_{name}"), ty.array(count)),
                    }
                });
                Type::union(&format!("vec{}", size * 8), size, lanes.collect())
            }
        }
    }

    pub fn value(self, frame: &Frame) -> Value {
        /// Where the xsave image has these.
        const MXCSR: usize = 24;
        const UPPER_HALVES: usize = 576;
        let word = |word: u64| word.to_le_bytes().to_vec();
        let saved = |start: usize, length: usize| {
            Some(frame.vectors.as_ref()?.get(start..start + length)?.to_vec())
        };
        let bytes = match self {
            Self::General { register, skipped, .. } => {
                frame.gpr[register as usize].map(|value| word(value >> (skipped * 8)))
            }
            Self::Pc => Some(word(frame.pc)),
            Self::Flags => frame.flags.map(word),
            Self::FsBase => Some(word(frame.fs_base)),
            Self::Mxcsr => saved(MXCSR, 4),
            Self::Xmm(index) => frame.dwarf_register(DWARF_XMM0 + index),
            Self::Ymm(index) => {
                let halves = frame
                    .dwarf_register(DWARF_XMM0 + index)
                    .zip(saved(UPPER_HALVES + usize::from(index) * 16, 16));
                halves.map(|(low, high)| [low, high].concat())
            }
            Self::X87(index) => frame.dwarf_register(DWARF_ST0 + index).map(|mut bytes| {
                bytes.resize(16, 0);
                bytes
            }),
        };
        bytes.map_or_else(
            || Value::new(self.ty(), Contents::NotSaved),
            |bytes| Value::from_bytes(self.ty(), bytes),
        )
    }
}
