//! Signal frames. A trampoline is known by its code, since musl's has no unwind table.

use std::rc::Rc;

use retake_trace_format::{Gpr, Range};

use super::{Frame, unreadable};
use crate::Memory;
use crate::program::Program;

/// `rt_sigreturn`, with its number loaded into rax or eax.
const TRAMPOLINES: [&[u8]; 2] =
    [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], &[0xb8, 15, 0, 0, 0, 0x0f, 0x05]];

// The words of a `ucontext_t`.
const STACK_START: usize = 2;
const STACK_SIZE: usize = 4;
const FIRST_REGISTER: usize = 5;
const PC: usize = 21;
const FLAGS: usize = 22;
const VECTORS: usize = 28;
#[rustfmt::skip]
const SAVED_ORDER: [Gpr; 16] = {
    use Gpr::*;
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp]
};

const LEGACY_IMAGE_SIZE: usize = 512;
/// Up to the end of the AVX-512 registers.
const FULL_IMAGE_SIZE: usize = 2688;

impl Program {
    pub(super) fn is_trampoline(&self, frame: &Frame, memory: &mut dyn Memory) -> bool {
        let mut code = [0; 9];
        let mut read = |address| {
            let length = self.read_code(address, &mut code, memory);
            code[..length].to_vec()
        };
        let here = read(frame.pc);
        let is_at_call = frame.is_exact && here.starts_with(&[0x0f, 0x05]);
        TRAMPOLINES.iter().any(|trampoline| {
            let start = frame.pc.wrapping_sub(trampoline.len() as u64 - 2);
            here.starts_with(trampoline) || is_at_call && read(start).starts_with(trampoline)
        })
    }
}

pub fn interrupted(trampoline: &Frame, memory: &mut dyn Memory) -> Result<Frame, String> {
    let top = trampoline.get(Gpr::Rsp).ok_or("the stack pointer is not known")?;
    let mut context = [0; 8 * (VECTORS + 1)];
    if memory.read(top, &mut context) < context.len() {
        return Err(unreadable(top));
    }
    let word = |index: usize| u64::from_le_bytes(context.as_chunks().0[index]);
    let mut frame = Frame {
        pc: word(PC),
        flags: Some(word(FLAGS)),
        fs_base: trampoline.fs_base,
        vectors: vectors(word(VECTORS), memory),
        is_exact: true,
        ..Frame::default()
    };
    for (index, register) in SAVED_ORDER.into_iter().enumerate() {
        frame.gpr[register as usize] = Some(word(FIRST_REGISTER + index));
    }
    let outer = frame.get(Gpr::Rsp).unwrap_or(0);
    let alternate = Range::new(word(STACK_START), word(STACK_SIZE));
    let leaves_alternate_stack = alternate.contains(top) && !alternate.contains(outer);
    if outer <= top && !leaves_alternate_stack {
        return Err("the signal frame leads back into itself (corrupt stack?)".to_owned());
    }
    Ok(frame)
}

fn vectors(address: u64, memory: &mut dyn Memory) -> Option<Rc<[u8]>> {
    let mut image = vec![0; FULL_IMAGE_SIZE];
    let length = memory.read(address, &mut image);
    image.truncate(length);
    // The kernel notes the size of an extended image in bytes that the processor leaves alone.
    let note = image.get(464..LEGACY_IMAGE_SIZE)?;
    let size = match note.starts_with(b"SXPF") {
        true => u32::from_le_bytes(note.as_chunks().0[4]) as usize,
        false => LEGACY_IMAGE_SIZE,
    };
    image.truncate(size.max(LEGACY_IMAGE_SIZE));
    // A component that is in its initial state was not written.
    let present = image.get(LEGACY_IMAGE_SIZE).copied().unwrap_or(u8::MAX);
    for (bit, part) in
        [(1, 160..416), (2, 576..832), (5, 1088..1152), (6, 1152..1664), (7, 1664..2688)]
    {
        if let Some(part) = image.get_mut(part).filter(|_| present & 1 << bit == 0) {
            part.fill(0);
        }
    }
    Some(image.into())
}
