//! `iretq`, with which .NET loads rip, rsp and the flags at once. Within 64-bit user code
//! it is a return like any other.

use crate::Buffer;
use crate::assembler::Short;
use crate::context::Slot;
use retake_trace_format::Gpr::{R11, Rax, Rcx, Rsp};

const LOAD: u8 = 0x8b;
const USER_CODE_SEGMENT: u8 = 0x33;

/// Where the frame holds each value.
const RIP: i32 = 0;
const CS: i32 = 8;
const FLAGS: i32 = 16;
const RSP: i32 = 24;
const SS: i32 = 32;

/// Pops the frame, and puts the target in r11. Rcx must be in the second spill slot. A frame
/// for another segment leaves through `cold`, where the caller ends the stub.
pub fn pop_frame<'a>(hot: &mut Buffer<'a>, cold: &mut Buffer<'a>) {
    // Both ends are read first, so that a fault comes before any change.
    hot.on_memory(&[LOAD], true, R11, Rsp, SS);
    hot.on_memory(&[LOAD], true, R11, Rsp, RIP);
    hot.on_memory(&[0x0f, 0xb7], false, Rcx, Rsp, CS); // movzx
    hot.put(&[0x8d, 0x49, USER_CODE_SEGMENT.wrapping_neg()]); // lea ecx, [rcx - segment]
    let is_near = hot.skip(Short::RcxZero);
    hot.jump(cold.here());
    cold.load(Rcx, Slot::SECOND_SPILL);
    hot.land(is_near);

    // `popf` would need a stack, and would also set the flags that trap.
    hot.store(Slot::FLAGS, Rax);
    hot.on_memory(&[LOAD], false, Rax, Rsp, FLAGS);
    hot.put(&[0x86, 0xe0, 0xfc, 0xa8, 0x04]); // xchg al, ah; cld; test al, direction
    let goes_up = hot.skip(Short::Equal);
    hot.put(&[0xfd]); // std
    hot.land(goes_up);
    hot.put(&[0x24, 0x08, 0x04, 0x7f, 0x9e]); // and al, overflow; add al, 127; sahf
    hot.load(Rax, Slot::FLAGS);
    hot.load(Rcx, Slot::SECOND_SPILL);
    hot.on_memory(&[LOAD], true, Rsp, Rsp, RSP);
}
