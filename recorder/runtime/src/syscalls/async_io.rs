//! Linux's asynchronous I/O. The ring of events is shared memory like any other.
//!
//! A read would fill its buffer at an unknown time, so `io_submit` returns only when its reads and
//! writes are complete. The kernel does the same for files that lack `O_DIRECT`.

use super::{Invocation, for_guest};
use crate::descriptors::Kind;
use crate::task::Task;
use crate::{clock, file_changes};
use alloc::vec::Vec;
use retake_runtime::layout::{RESERVED, page_up};
use retake_runtime::regions::Region;
use retake_runtime::{memory, sys};
use retake_trace_format::record::Mapping;
use retake_trace_format::{Protection, Range};

/// The ring's header, and each event after it, has this size.
const SLOT: u64 = 32;
const CAPACITY_AT: u64 = 4;
const TAIL_AT: u64 = 12;
/// Where in a request the kernel stores a key.
const KEY_AT: u64 = 8;

const READ: u16 = 0;
const WRITE: u16 = 1;
const READ_VECTOR: u16 = 7;
const WRITE_VECTOR: u16 = 8;
const MAX_VECTOR: u64 = 1024;
const MAX_TRANSFER: u64 = 0x7fff_f000;

#[derive(Clone, Copy)]
struct Ring(u64);

impl Ring {
    fn word(self, offset: u64) -> Option<u64> {
        memory::read_u32(self.0.wrapping_add(offset)).ok().map(u64::from)
    }

    fn extent(self) -> Range {
        Range::new(self.0, page_up(SLOT + SLOT * self.word(CAPACITY_AT).unwrap_or(0)))
    }

    /// Waits for an event that begins with `tag`, at index `next` or later.
    fn await_event(self, tag: [u64; 2], mut next: u64) -> Option<()> {
        const PAUSE: [u64; 2] = [0, 20_000];
        loop {
            while next != self.word(TAIL_AT)? {
                if memory::read_words(self.0 + SLOT + SLOT * next).ok()? == tag {
                    return Some(());
                }
                next = (next + 1).checked_rem(self.word(CAPACITY_AT)?)?;
            }
            for_guest(libc::SYS_nanosleep, [sys::input(&PAUSE), 0, 0, 0, 0, 0]);
        }
    }
}

/// What matters here of a `struct iocb`.
struct Request {
    address: u64,
    data: u64,
    operation: u16,
    fd: u64,
    buffer: u64,
    length: u64,
}

impl Request {
    fn named_at(pointer: u64) -> Option<Self> {
        let address = memory::read_u64(pointer).ok()?;
        let [data, _, what, buffer, length] = memory::read_words(address).ok()?;
        Some(Self { address, data, operation: what as u16, fd: what >> 32, buffer, length })
    }

    fn writes(&self) -> bool {
        matches!(self.operation, WRITE | WRITE_VECTOR)
    }

    fn moves_data(&self) -> bool {
        self.writes() || matches!(self.operation, READ | READ_VECTOR)
    }

    /// The memory that the kernel may write. A direct read can spoil more than it counts.
    fn outputs(&self) -> Vec<Range> {
        let buffer = |[start, length]: [u64; 2]| Range::new(start, length.min(MAX_TRANSFER));
        let mut outputs = Vec::from([Range::new(self.address + KEY_AT, 4)]);
        match self.operation {
            READ => outputs.push(buffer([self.buffer, self.length])),
            READ_VECTOR if self.length <= MAX_VECTOR => outputs.extend(
                (0..self.length)
                    .map_while(|at| memory::read_words(self.buffer.wrapping_add(16 * at)).ok())
                    .map(buffer),
            ),
            _ => {}
        }
        outputs
    }
}

impl Task {
    pub fn async_setup(&mut self, invocation: &Invocation) {
        if self.forward(invocation) != Some(0) {
            return;
        }
        let Ok(start) = memory::read_u64(invocation.arguments[1]) else { return };
        let range = Ring(start).extent();
        let protection = Protection::READ_WRITE;
        let mapping = Mapping { protection, shared: true, grows_down: false, file: None };
        clock::avoid(range);
        self.mapped_shared(range, Region::new(&mapping, None));
    }

    pub fn async_destroy(&mut self, invocation: &Invocation) {
        let range = Ring(invocation.arguments[0]).extent();
        if self.forward(invocation) == Some(0) {
            self.unmapped(range);
        }
    }

    /// Submits one request at a time, so that no event is overwritten before it has been seen.
    pub fn async_submit(&mut self, invocation: &Invocation) {
        let [context, count, list, ..] = invocation.arguments;
        let ring = Ring(context);
        let Some(capacity) = ring.word(CAPACITY_AT).filter(|_| count as i64 > 0) else {
            self.forward(invocation);
            return;
        };
        let (mut accepted, mut result, mut outputs) = (0, 0, Vec::new());
        while accepted < count.min(capacity) && result >= 0 {
            result = self.submit(ring, list.wrapping_add(8 * accepted), &mut outputs);
            accepted += u64::from(result > 0);
        }
        self.complete(invocation, if accepted > 0 { accepted as i64 } else { result });
        outputs.into_iter().for_each(|range| self.log.memory(range));
    }

    fn submit(&mut self, ring: Ring, pointer: u64, outputs: &mut Vec<Range>) -> i64 {
        let Some(request) = Request::named_at(pointer) else { return sys::error(libc::EFAULT) };
        let its_outputs = request.outputs();
        if its_outputs.iter().any(|range| range.overlaps(RESERVED)) {
            return sys::error(libc::EFAULT);
        }
        let file = self.descriptors.borrow_mut().get(request.fd).filter(|_| request.moves_data());
        if file.is_some_and(|file| file.kind == Kind::MayWait) && !self.is_alone() {
            self.notice("refused-syscall", format_args!(
                "io_submit failed with EINVAL, because a wait for a pipe, socket or device would hold up every thread"
            ));
            return sys::error(libc::EINVAL);
        }
        let tail = ring.word(TAIL_AT).unwrap_or(0);
        let result = for_guest(libc::SYS_io_submit, [ring.0, 1, pointer, 0, 0, 0]);
        outputs.extend(its_outputs.into_iter().take(if result > 0 { usize::MAX } else { 1 }));
        let Some(file) = file.filter(|_| result > 0) else { return result };
        ring.await_event([request.data, request.address], tail);
        if request.writes() && file.output.is_some() {
            self.notice(
                "lost-output",
                format_args!("the replay will lack what io_submit wrote to a standard stream"),
            );
        }
        if let (true, Kind::File(identity)) = (request.writes(), file.kind) {
            file_changes::publish(identity, file_changes::from(0));
        }
        result
    }
}
