//! Where a runtime lives.
//!
//! The range lies just below where the kernel loads position-independent programs, and is the
//! only one tried that AddressSanitizer, ThreadSanitizer, Node.js and Java all leave alone.

use retake_trace_format::{PAGE, Range};

const GIB: u64 = 1 << 30;

/// All of it. The guest may map nothing here.
pub const RESERVED: Range = Range::new(0x5500_0000_0000, 256 * GIB);
/// The runtime's own code and data are linked to this address.
pub const IMAGE: u64 = RESERVED.start;
/// The table for indirect branches, and generated code.
pub const CODE_CACHE: u64 = RESERVED.start + GIB;
/// Memory shared with the supervisor.
pub const SHARED: Range = Range::new(RESERVED.start + 16 * GIB, 16 * GIB);
pub const HEAP: Range = Range::new(SHARED.end(), 96 * GIB);
/// Private copies of the guest's shared mappings.
pub const SHADOWS: Range = Range::between(HEAP.end(), RESERVED.end());
/// The end of the addresses that the kernel hands out unless it is asked for higher ones.
pub const USER_END: u64 = (1 << 47) - PAGE;

pub const fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

/// Saturates at the last page.
pub const fn page_up(address: u64) -> u64 {
    page_down(address.saturating_add(PAGE - 1))
}
