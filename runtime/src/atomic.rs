//! Single accesses to memory that other processes share, where a copy could be torn or repeated.
//!
//! A size that the processor does not access at once is simply copied.

use core::arch::asm;

/// # Safety
/// The bytes at `address` are the guest's, and can be read.
pub unsafe fn load(address: u64, bytes: &mut [u8]) {
    let value: u64;
    // SAFETY: the caller says that they can be read.
    unsafe {
        match bytes.len() {
            1 => asm!("movzx {:e}, byte ptr [{}]", out(reg) value, in(reg) address),
            2 => asm!("movzx {:e}, word ptr [{}]", out(reg) value, in(reg) address),
            4 => asm!("mov {:e}, [{}]", out(reg) value, in(reg) address),
            8 => asm!("mov {}, [{}]", out(reg) value, in(reg) address),
            16 => {
                return asm!("movups {0}, [{1}]; movups [{2}], {0}", out(xmm_reg) _, in(reg) address, in(reg) bytes.as_mut_ptr());
            }
            length => {
                return bytes.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, length);
            }
        }
    }
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// # Safety
/// The bytes at `address` are the guest's, and can be written.
pub unsafe fn store(address: u64, bytes: &[u8]) {
    // SAFETY: the caller says that they can be written.
    unsafe {
        match bytes.len() {
            1 => asm!("mov [{}], {:l}", in(reg) address, in(reg) word(bytes)),
            2 => asm!("mov [{}], {:x}", in(reg) address, in(reg) word(bytes)),
            4 => asm!("mov [{}], {:e}", in(reg) address, in(reg) word(bytes)),
            8 => asm!("mov [{}], {}", in(reg) address, in(reg) word(bytes)),
            16 => {
                asm!("movups {0}, [{1}]; movups [{2}], {0}", out(xmm_reg) _, in(reg) bytes.as_ptr(), in(reg) address)
            }
            length => {
                asm!("rep movsb", inout("rdi") address => _, inout("rsi") bytes.as_ptr() => _, inout("rcx") length => _)
            }
        }
    }
}

/// Stores `new` if the memory holds `old`, and returns whether it did.
///
/// # Safety
/// As for [`store`]. The size is 1, 2, 4, 8 or, at an aligned address, 16.
pub unsafe fn compare_exchange(address: u64, old: &[u8], new: &[u8]) -> bool {
    let done: u8;
    macro_rules! exchange {
        ($instruction:literal) => {
            asm!($instruction, "setz {2}", in(reg) address, in(reg) word(new), out(reg_byte) done, inout("rax") word(old) => _)
        };
    }
    // SAFETY: the caller says that they can be written. The compiler keeps rbx, so it is put back.
    unsafe {
        match old.len() {
            1 => exchange!("lock cmpxchg [{0}], {1:l}"),
            2 => exchange!("lock cmpxchg [{0}], {1:x}"),
            4 => exchange!("lock cmpxchg [{0}], {1:e}"),
            8 => exchange!("lock cmpxchg [{0}], {1}"),
            _ => asm!("xchg rbx, rsi; lock cmpxchg16b [rdi]; mov rbx, rsi; setz r8b",
                      in("rdi") address, inout("rsi") word(new) => _, in("rcx") word(&new[8..]),
                      inout("rax") word(old) => _, inout("rdx") word(&old[8..]) => _, out("r8b") done),
        }
    }
    done != 0
}
