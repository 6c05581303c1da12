//! Linux's asynchronous I/O. A context is the address of a ring that the kernel maps.

use super::notation::*;

const EVENTS: Argument =
    Filled { capacity: Counted { argument: 2, unit: 32, header: 0 }, unit: 32, header: 0 };

pub const CALLS: Calls = calls! {
    206 io_setup(Int, out(8)).custom(Custom::AsyncSetup);
    207 io_destroy(Pointer).custom(Custom::AsyncDestroy);
    209 io_submit(Pointer, Long, Pointer).custom(Custom::AsyncSubmit);
    208 io_getevents(Pointer, Long, Size, EVENTS, Timeout).blocks();
    333 io_pgetevents(Pointer, Long, Size, EVENTS, Timeout, MaskPointer).blocks();
    // The event goes to the ring, and the last argument is unused.
    210 io_cancel(Pointer, Pointer, Pointer);
};
