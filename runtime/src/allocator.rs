//! The runtime's heap: a free list for each power of two, over a range that grows on demand.

use crate::layout::HEAP;
use crate::sys;
use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};
use retake_trace_format::{PAGE, Protection, Range};

/// The heap is mapped in steps, so that strict overcommit charges only for what is in use.
const GROWTH: u64 = 8 << 20;
/// Generated code keeps writing to one of the first blocks, and a guest has busy data at round
/// addresses, such as the start of a malloc arena. If the two pages agree in bits 12 to 27, a loop
/// can take three times as long on an AMD processor.
const FIRST_BLOCK: u64 = HEAP.start + 0x5b3 * PAGE;
/// Freed blocks from this size on give their pages back.
const LARGE: u64 = 1 << 20;

/// Ends the text of a panic that the machine is to blame for, and not Retake.
pub const NO_MEMORY: &str = "the kernel refused memory; check `ulimit -v`, `ulimit -d`, free memory and vm.overcommit_memory";

pub struct Allocator {
    locked: AtomicBool,
    heap: UnsafeCell<Heap>,
}

struct Heap {
    /// The first free block of each size. A free block holds the address of the next.
    free: [u64; 64],
    /// Nothing from here on has been handed out, so it is still zeros.
    fresh: u64,
    mapped_end: u64,
}

// SAFETY: `locked` guards the heap.
unsafe impl Sync for Allocator {}

impl Allocator {
    /// # Safety
    /// It takes over [`HEAP`], so a process may have only one.
    pub const unsafe fn new() -> Self {
        let heap = Heap { free: [0; 64], fresh: FIRST_BLOCK, mapped_end: FIRST_BLOCK };
        Self { locked: AtomicBool::new(false), heap: UnsafeCell::new(heap) }
    }

    fn with<T>(&self, action: impl FnOnce(&mut Heap) -> T) -> T {
        while self.locked.swap(true, Ordering::Acquire) {
            core::hint::spin_loop();
        }
        // SAFETY: the lock is held.
        let result = action(unsafe { &mut *self.heap.get() });
        self.locked.store(false, Ordering::Release);
        result
    }

    /// A runtime's panics do not unwind.
    fn take(&self, layout: Layout) -> (u64, bool) {
        let taken = self.with(|heap| heap.take(block_size(layout)));
        assert!(taken.0 != 0, "{NO_MEMORY}");
        taken
    }
}

fn block_size(layout: Layout) -> u64 {
    layout.size().max(layout.align()).max(8).next_power_of_two() as u64
}

impl Heap {
    /// Returns the block, or 0, and whether it is known to be zeros.
    fn take(&mut self, size: u64) -> (u64, bool) {
        let list = &mut self.free[size.ilog2() as usize];
        if let block @ 1.. = *list {
            // SAFETY: `dealloc` linked this block in.
            *list = unsafe { (block as *const u64).read() };
            return (block, false);
        }
        let block = self.fresh.next_multiple_of(size.min(PAGE));
        if size > HEAP.end() - block {
            return (0, false);
        }
        if block + size > self.mapped_end {
            let more = Range::between(self.mapped_end, (block + size).next_multiple_of(GROWTH));
            // SAFETY: this part of the heap has not been used.
            if sys::failed(unsafe { sys::map_zeros(more, Protection::READ_WRITE) }) {
                return (0, false);
            }
            self.mapped_end = more.end();
        }
        self.fresh = block + size;
        (block, true)
    }
}

// SAFETY: blocks are disjoint, and aligned to their size or to a page, the most that is asked.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.take(layout).0 as *mut u8
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (block, is_zeros) = self.take(layout);
        if !is_zeros {
            // SAFETY: the block is ours, and at least this long.
            unsafe { (block as *mut u8).write_bytes(0, layout.size()) };
        }
        block as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = block_size(layout);
        if size >= LARGE {
            // SAFETY: the block is whole pages, and its owner has given it up.
            unsafe {
                sys::call(libc::SYS_madvise, [block as u64, size, libc::MADV_DONTNEED as u64])
            };
        }
        self.with(|heap| {
            let list = &mut heap.free[size.ilog2() as usize];
            // SAFETY: every block has room for an aligned word.
            unsafe { block.cast::<u64>().write(*list) };
            *list = block as u64;
        });
    }
}
