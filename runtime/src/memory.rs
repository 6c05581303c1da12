//! Reading and writing guest memory, where any address may be bad.
//!
//! All of it goes through one routine. When that faults, the runtime's signal handler calls
//! [`recover`], and the routine returns null.

use crate::layout::{RESERVED, page_down};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering};
use retake_trace_format::{PAGE, Range, digest};

/// Some of the memory was unmapped, protected or past the end of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inaccessible;

const COPY_LENGTH: u64 = 256;

/// `memcpy`. It uses no stack, so that [`recover`] can make it return from anywhere.
///
/// # Safety
/// Those of `memcpy`, except that either range may fault if [`recover`] is in place.
#[unsafe(naked)]
pub unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    core::arch::naked_asm!(
        "9:  mov rax, rdi",
        "    cmp rdx, 16; jae 4f",
        "    cmp edx, 8; jae 3f",
        "    cmp edx, 4; jae 2f",
        "    test edx, edx; jz 8f",
        "    mov ecx, edx; shr ecx, 1",
        "    movzx r8d, byte ptr [rsi]; movzx r9d, byte ptr [rsi + rcx]",
        "    movzx r10d, byte ptr [rsi + rdx - 1]",
        "    mov [rdi], r8b; mov [rdi + rcx], r9b; mov [rdi + rdx - 1], r10b",
        "8:  ret",
        "2:  mov ecx, [rsi]; mov esi, [rsi + rdx - 4]; mov [rdi], ecx; mov [rdi + rdx - 4], esi",
        "    ret",
        "3:  mov rcx, [rsi]; mov rsi, [rsi + rdx - 8]; mov [rdi], rcx; mov [rdi + rdx - 8], rsi",
        "    ret",
        "4:  cmp rdx, 2048; jae 6f",
        "    xor ecx, ecx; sub rdx, 16",
        "5:  movups xmm0, [rsi + rcx]; movups [rdi + rcx], xmm0",
        "    add rcx, 16; cmp rcx, rdx; jb 5b",
        "    movups xmm0, [rsi + rdx]; movups [rdi + rdx], xmm0",
        "    ret",
        "6:  mov rcx, rdx; rep movsb",
        "    ret",
        ".org 9b + {length}, 0xcc",
        length = const COPY_LENGTH,
    )
}

extern "C" fn copy_failed() -> *mut u8 {
    core::ptr::null_mut()
}

/// If `rip` faulted in [`copy`], where to go on instead.
pub fn recover(rip: u64) -> Option<u64> {
    let routine = Range::new(copy as *const () as u64, COPY_LENGTH);
    routine.contains(rip).then_some(copy_failed as *const () as u64)
}

/// Is told of each access before it happens, and whether it writes.
pub type Observer = fn(Range, bool);

static OBSERVER: AtomicUsize = AtomicUsize::new(0);

/// While threads run in parallel, the runtime's accesses need ordering like the guest's own.
pub fn set_observer(observer: Option<Observer>) {
    OBSERVER.store(observer.map_or(0, |observer| observer as usize), Ordering::Relaxed);
}

#[inline(always)]
fn admit(address: u64, length: usize, writes: bool) -> Result<(), Inaccessible> {
    let range = Range::new(address, length as u64);
    // A stray guest pointer must not reach the runtime, which is absent natively.
    if RESERVED.overlaps(range) {
        return Err(Inaccessible);
    }
    // SAFETY: the word holds an `Observer`, or zero, which is how `None` is represented.
    let observer: Option<Observer> =
        unsafe { core::mem::transmute(OBSERVER.load(Ordering::Relaxed)) };
    if let Some(observer) = observer {
        observer(range, writes);
    }
    Ok(())
}

#[inline(always)]
fn read_raw(address: u64, to: *mut u8, length: usize) -> Result<(), Inaccessible> {
    admit(address, length, false)?;
    // SAFETY: the callers in this module own `length` bytes at `to`, and a fault is recovered.
    let copied = unsafe { copy(to, address as *const u8, length) };
    if copied.is_null() { Err(Inaccessible) } else { Ok(()) }
}

#[inline(always)]
pub fn read(address: u64, buffer: &mut [u8]) -> Result<(), Inaccessible> {
    read_raw(address, buffer.as_mut_ptr(), buffer.len())
}

/// Like [`read`], into room that need not be initialised. Returns what was read.
#[inline]
pub fn read_into(address: u64, room: &mut [MaybeUninit<u8>]) -> Result<&[u8], Inaccessible> {
    read_raw(address, room.as_mut_ptr().cast(), room.len())?;
    // SAFETY: all of it was just written.
    Ok(unsafe { core::slice::from_raw_parts(room.as_ptr().cast(), room.len()) })
}

#[inline]
pub fn write(address: u64, bytes: &[u8]) -> Result<(), Inaccessible> {
    admit(address, bytes.len(), true)?;
    // SAFETY: the destination is the guest's, to which no reference exists; a fault is recovered.
    let copied = unsafe { copy(address as *mut u8, bytes.as_ptr(), bytes.len()) };
    if copied.is_null() && !bytes.is_empty() { Err(Inaccessible) } else { Ok(()) }
}

pub fn read_u32(address: u64) -> Result<u32, Inaccessible> {
    let mut bytes = [0; 4];
    read(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
}

pub fn read_words<const N: usize>(address: u64) -> Result<[u64; N], Inaccessible> {
    let mut words = [0; N];
    read_raw(address, words.as_mut_ptr().cast(), N * 8).map(|()| words)
}

pub fn read_u64(address: u64) -> Result<u64, Inaccessible> {
    read_words(address).map(|[word]| word)
}

/// The parts of `range` that lie in one page each.
pub fn pages(range: Range) -> impl Iterator<Item = Range> {
    let mut start = range.start;
    core::iter::from_fn(move || {
        let part = Range::between(start, page_down(start).saturating_add(PAGE).min(range.end()));
        start = part.end();
        (!part.is_empty()).then_some(part)
    })
}

/// Reads up to the first inaccessible page, and returns how many bytes that was.
pub fn read_prefix(address: u64, buffer: &mut [u8]) -> usize {
    let mut done = 0;
    for part in pages(Range::new(address, buffer.len() as u64)) {
        if read(part.start, &mut buffer[done..done + part.length as usize]).is_err() {
            break;
        }
        done += part.length as usize;
    }
    done
}

/// [`digest::bytes`] of guest memory. Each piece also goes to `sink`.
pub fn digest(range: Range, mut sink: impl FnMut(&[u8])) -> Result<u64, Inaccessible> {
    let mut room = [MaybeUninit::uninit(); digest::PIECE];
    (range.start..range.end()).step_by(digest::PIECE).try_fold(0, |so_far, start| {
        let length = digest::PIECE.min((range.end() - start) as usize);
        let piece = read_into(start, &mut room[..length])?;
        sink(piece);
        Ok(digest::chain(so_far, piece))
    })
}
