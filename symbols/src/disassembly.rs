//! Instructions as text.

use capstone::Capstone;
use capstone::arch::x86::{ArchMode, ArchSyntax};
use capstone::arch::{BuildsCapstone, BuildsCapstoneSyntax};
use iced_x86::{Decoder, DecoderError, DecoderOptions, OpKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub text: String,
    /// Of a branch, or of a rip-relative operand.
    pub target: Option<u64>,
}

/// Decodes up to `limit` instructions. A byte that begins none is `(bad)`, and one that `code`
/// cuts short is left out.
pub fn disassemble(code: &[u8], address: u64, syntax: Syntax, limit: usize) -> Vec<Instruction> {
    let syntax = match syntax {
        Syntax::Att => ArchSyntax::Att,
        Syntax::Intel => ArchSyntax::Intel,
    };
    let capstone = Capstone::new().x86().mode(ArchMode::Mode64).syntax(syntax).build().ok();
    let (mut instructions, mut offset) = (Vec::new(), 0);
    while offset < code.len() && instructions.len() < limit {
        let (rest, address) = (&code[offset..], address.wrapping_add(offset as u64));
        // The translator's decoder gives the length, as it knows instructions that capstone does not.
        let mut decoder = Decoder::with_ip(64, rest, address, DecoderOptions::NONE);
        let decoded = decoder.decode();
        let (length, text) = match decoder.last_error() {
            DecoderError::NoMoreBytes => break,
            DecoderError::None => {
                let bytes = &rest[..decoded.len()];
                let text = capstone.as_ref().and_then(|it| text_of(it, bytes, address));
                (bytes.len(), text.unwrap_or_else(|| as_bytes(bytes)))
            }
            _ => (1, "(bad)".to_owned()),
        };
        let target = match decoded.op0_kind() {
            _ if decoded.is_invalid() => None,
            OpKind::NearBranch64 => Some(decoded.near_branch_target()),
            _ => decoded.is_ip_rel_memory_operand().then(|| decoded.ip_rel_memory_address()),
        };
        instructions.push(Instruction { address, length: length as u8, text, target });
        offset += length;
    }
    instructions
}

fn text_of(capstone: &Capstone, bytes: &[u8], address: u64) -> Option<String> {
    let decoded = capstone.disasm_count(bytes, address, 1).ok()?;
    let instruction = decoded.first().filter(|first| first.len() == bytes.len())?;
    let text = format!("{:<6} {}", instruction.mnemonic()?, instruction.op_str()?);
    Some(text.trim_end().to_owned())
}

fn as_bytes(bytes: &[u8]) -> String {
    let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
    format!(".byte  {}", bytes.join(", "))
}
