//! The registers as gdb numbers them, and the description that tells it so.

use retake_debugger::timeline::{Op, TaskState};
use retake_trace_format::Gpr::{self, *};
use std::fmt::Write;

const GENERAL: [Gpr; 16] =
    [Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15];
const AVX: u64 = 4;
const AVX512: u64 = 0xe0;
/// rbp, rsp and rip, which a stop reply carries to save a round trip.
pub const EXPEDITED: [usize; 3] = [6, 7, 16];

#[derive(Clone, Copy)]
enum Home {
    General(Gpr),
    Pc,
    Flags,
    FsBase,
    GsBase,
    Constant(u64),
    /// This many bytes at this offset of the canonical `xsave` image.
    Image(usize, usize),
    X87Tags,
}

struct Register {
    feature: &'static str,
    name: String,
    size: usize,
    kind: &'static str,
    home: Home,
}

pub struct Layout(Vec<Register>);

const FLAGS: [(&str, u8); 10] = [
    ("CF", 0),
    ("PF", 2),
    ("AF", 4),
    ("ZF", 6),
    ("SF", 7),
    ("TF", 8),
    ("IF", 9),
    ("DF", 10),
    ("OF", 11),
    ("ID", 21),
];
/// The ways to look at 16 bytes, by the names that gdb's users know.
const LANES: [(&str, &str, u8); 6] = [
    ("float", "ieee_single", 4),
    ("double", "ieee_double", 2),
    ("int8", "int8", 16),
    ("int16", "int16", 8),
    ("int32", "int32", 4),
    ("int64", "int64", 2),
];

fn types_of(feature: &str) -> String {
    match feature {
        "core" => {
            let fields = FLAGS
                .map(|(name, bit)| format!(r#"<field name="{name}" start="{bit}" end="{bit}"/>"#));
            format!(r#"<flags id="eflags" size="4">{}</flags>"#, fields.concat())
        }
        "sse" | "avx512" => {
            let vectors = LANES.map(|(name, kind, count)| {
                format!(r#"<vector id="{name}s" type="{kind}" count="{count}"/>"#)
            });
            let fields = LANES.map(|(name, _, count)| {
                format!(r#"<field name="v{count}_{name}" type="{name}s"/>"#)
            });
            format!(
                r#"{}<union id="vec128">{}<field name="uint128" type="uint128"/></union><vector id="halves" type="uint128" count="2"/>"#,
                vectors.concat(),
                fields.concat()
            )
        }
        _ => String::new(),
    }
}

impl Layout {
    /// `components` is the XCR0 that the program was shown.
    pub fn new(components: u64) -> Self {
        let mut list = Vec::new();
        let mut add = |feature, name: &str, size, kind, home| {
            list.push(Register { feature, name: name.into(), size, kind, home });
        };
        for register in GENERAL {
            let kind = if matches!(register, Rbp | Rsp) { "data_ptr" } else { "int64" };
            add("core", &format!("{register:?}").to_lowercase(), 8, kind, Home::General(register));
        }
        add("core", "rip", 8, "code_ptr", Home::Pc);
        add("core", "eflags", 4, "eflags", Home::Flags);
        for (name, selector) in
            [("cs", 0x33), ("ss", 0x2b), ("ds", 0), ("es", 0), ("fs", 0), ("gs", 0)]
        {
            add("core", name, 4, "int32", Home::Constant(selector));
        }
        (0..8).for_each(|n| {
            add("core", &format!("st{n}"), 10, "i387_ext", Home::Image(32 + 16 * n, 10))
        });
        add("core", "fctrl", 4, "int", Home::Image(0, 2));
        add("core", "fstat", 4, "int", Home::Image(2, 2));
        add("core", "ftag", 4, "int", Home::X87Tags);
        for name in ["fiseg", "fioff", "foseg", "fooff", "fop"] {
            add("core", name, 4, "int", Home::Constant(0));
        }
        (0..16).for_each(|n| {
            add("sse", &format!("xmm{n}"), 16, "vec128", Home::Image(160 + 16 * n, 16))
        });
        add("sse", "mxcsr", 4, "int", Home::Image(24, 4));
        add("linux", "orig_rax", 8, "int", Home::Constant(u64::MAX));
        add("segments", "fs_base", 8, "int", Home::FsBase);
        add("segments", "gs_base", 8, "int", Home::GsBase);
        if components & AVX != 0 {
            (0..16).for_each(|n| {
                add("avx", &format!("ymm{n}h"), 16, "uint128", Home::Image(576 + 16 * n, 16))
            });
        }
        if components & AVX512 == AVX512 {
            let further = |n: usize, offset, size| Home::Image(1664 + 64 * (n - 16) + offset, size);
            (16..32)
                .for_each(|n| add("avx512", &format!("xmm{n}"), 16, "vec128", further(n, 0, 16)));
            (16..32).for_each(|n| {
                add("avx512", &format!("ymm{n}h"), 16, "uint128", further(n, 16, 16))
            });
            (0..8).for_each(|n| {
                add("avx512", &format!("k{n}"), 8, "uint64", Home::Image(1088 + 8 * n, 8))
            });
            for n in 0..32 {
                let home = if n < 16 { Home::Image(1152 + 32 * n, 32) } else { further(n, 32, 32) };
                add("avx512", &format!("zmm{n}h"), 32, "halves", home);
            }
        }
        Self(list)
    }

    pub fn description(&self) -> String {
        let mut xml = String::from(
            r#"<?xml version="1.0"?><target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>"#,
        );
        for group in self.0.chunk_by(|a, b| a.feature == b.feature) {
            let feature = group[0].feature;
            let _ =
                write!(xml, r#"<feature name="org.gnu.gdb.i386.{feature}">{}"#, types_of(feature));
            for Register { name, size, kind, .. } in group {
                let _ = write!(xml, r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, 8 * size);
            }
            xml += "</feature>";
        }
        xml + "</target>"
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|register| register.size)
    }

    pub fn read(&self, number: usize, state: &TaskState) -> Option<Vec<u8>> {
        let (register, registers) = (self.0.get(number)?, &state.registers);
        let word = |value: u64| value.to_le_bytes().to_vec();
        let mut bytes = match register.home {
            Home::General(general) => word(registers[general]),
            Home::Pc => word(registers.pc),
            Home::Flags => word(registers.flags),
            Home::FsBase => word(registers.fs_base),
            Home::GsBase => word(registers.gs_base),
            Home::Constant(value) => word(value),
            Home::Image(offset, size) => state.vectors.get(offset..offset + size)?.to_vec(),
            // The image has a bit for each register in use, and gdb wants 3 for each empty one.
            Home::X87Tags => {
                let used = state.vectors.get(4)?;
                word((0..8).filter(|n| used >> n & 1 == 0).map(|n| 3 << (2 * n)).sum())
            }
        };
        bytes.resize(register.size, 0);
        Some(bytes)
    }

    pub fn write(&self, number: usize, bytes: &[u8], state: &mut TaskState) -> Option<()> {
        let register = self.0.get(number).filter(|register| register.size == bytes.len())?;
        let word = bytes.iter().take(8).rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let registers = &mut state.registers;
        match register.home {
            Home::General(general) => registers[general] = word,
            Home::Pc => registers.pc = word,
            Home::Flags => registers.set_flags(word),
            Home::FsBase => registers.fs_base = word,
            Home::GsBase => registers.gs_base = word,
            Home::Constant(_) => {}
            Home::Image(offset, size) => {
                state.vectors.get_mut(offset..offset + size)?.copy_from_slice(&bytes[..size])
            }
            Home::X87Tags => {
                *state.vectors.get_mut(4)? =
                    (0..8).filter(|n| word >> (2 * n) & 3 != 3).map(|n| 1 << n).sum();
            }
        }
        Some(())
    }

    /// How a breakpoint's condition reads the register.
    pub fn operation(&self, number: usize) -> Option<Op> {
        match self.0.get(number)?.home {
            Home::General(general) => Some(Op::Register(general)),
            Home::Pc => Some(Op::Pc),
            Home::Flags => Some(Op::Flags),
            Home::FsBase => Some(Op::FsBase),
            Home::Constant(value) => Some(Op::Constant(value)),
            _ => None,
        }
    }
}
