//! The runtime's side of [`crate::protocol`]. When the supervisor is gone, the process exits.

use crate::protocol::{MAX_BATCH, MAX_REPORT, Report};
use alloc::vec;
use alloc::vec::Vec;
use retake_runtime::sys;

pub struct Channel {
    socket: u64,
    outgoing: Vec<u8>,
    used: usize,
}

/// The socket's descriptor, which a forked child changes, for [`fail`].
static SOCKET: core::sync::atomic::AtomicU64 = core::sync::atomic::AtomicU64::new(0);

fn send_all(socket: u64, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let arguments = [socket, sys::input(bytes), bytes.len() as u64, libc::MSG_NOSIGNAL as u64];
        // SAFETY: the kernel only reads.
        match unsafe { sys::call(libc::SYS_sendto, arguments) } {
            sent @ 1.. => bytes = &bytes[sent as usize..],
            _ => sys::exit_group(1),
        }
    }
}

/// Returns the message's size.
fn frame(report: &Report, room: &mut [u8]) -> usize {
    let length = postcard::to_slice(report, &mut room[4..]).map_or(0, |body| body.len());
    room[..4].copy_from_slice(&(length as u32).to_le_bytes());
    4 + length
}

/// Sends a short, last report. It needs no channel, which a panic may have left in pieces.
fn end_with(report: &Report) -> ! {
    send_at_once(report);
    sys::exit_group(1)
}

/// Returns the socket.
fn send_at_once(report: &Report) -> u64 {
    let (mut room, socket) = ([0; 512], SOCKET.load(core::sync::atomic::Ordering::Relaxed));
    let length = frame(report, &mut room);
    send_all(socket, &room[..length]);
    socket
}

/// [`Channel::ask_for_descriptor`], ahead of the reports that are queued.
pub fn ask_at_once(report: &Report) -> Option<(u64, u64)> {
    Channel { socket: send_at_once(report), outgoing: Vec::new(), used: 0 }.receive_descriptor()
}

pub fn fail(message: &[u8]) -> ! {
    use retake_runtime::allocator::NO_MEMORY;
    let lacks_memory = message.ends_with(NO_MEMORY.as_bytes());
    end_with(&if lacks_memory { Report::Unsupported(NO_MEMORY) } else { Report::Failed(message) })
}

pub fn close(fd: u64) {
    // SAFETY: closing touches no memory.
    unsafe { sys::call(libc::SYS_close, [fd]) };
}

impl Channel {
    pub fn new() -> Self {
        Self { socket: 0, outgoing: vec![0; 2 * MAX_REPORT], used: 0 }
    }

    /// In a forked child.
    pub fn switch_to(&mut self, socket: u64) {
        close(core::mem::replace(&mut self.socket, socket));
        SOCKET.store(socket, core::sync::atomic::Ordering::Relaxed);
    }

    /// The report goes out with the next [`Channel::send`], if not before.
    pub fn queue(&mut self, report: &Report) {
        if self.outgoing.len() - self.used < MAX_REPORT {
            self.flush();
        }
        self.used += frame(report, &mut self.outgoing[self.used..]);
    }

    pub fn send(&mut self, report: &Report) {
        self.queue(report);
        self.flush();
    }

    /// For what is too much to copy.
    pub fn send_with(&mut self, report: &Report, bytes: &[u8]) {
        self.send(report);
        send_all(self.socket, bytes);
    }

    fn flush(&mut self) {
        send_all(self.socket, &self.outgoing[..core::mem::take(&mut self.used)]);
    }

    pub fn end_with(&mut self, report: &Report) -> ! {
        self.flush();
        end_with(report)
    }

    /// Fills `buffer`, and returns the descriptor that came with it.
    pub fn receive_exactly(&mut self, mut buffer: &mut [u8]) -> Option<u64> {
        let mut descriptor = None;
        while !buffer.is_empty() {
            let vector = [sys::output(buffer), buffer.len() as u64];
            let mut control = [0u64; 3];
            let mut header = [0, 0, sys::input(&vector), 1, sys::output(&mut control), 24, 0];
            let arguments = [self.socket, sys::output(&mut header), libc::MSG_WAITALL as u64];
            // SAFETY: the kernel writes only `buffer`, `control` and `header`.
            match unsafe { sys::call(libc::SYS_recvmsg, arguments) } {
                received @ 1.. => buffer = &mut buffer[received as usize..],
                _ => sys::exit_group(1),
            }
            descriptor = descriptor.or((header[5] != 0).then_some(control[2] & 0xffff_ffff));
        }
        descriptor
    }

    /// Receives a message into the start of `buffer`, and returns its length.
    pub fn receive(&mut self, buffer: &mut [u8]) -> usize {
        let mut length = [0; 4];
        self.receive_exactly(&mut length);
        let length = MAX_BATCH.min(u32::from_le_bytes(length) as usize);
        self.receive_exactly(&mut buffer[..length]);
        length
    }

    pub fn receive_whole(&mut self) -> Vec<u8> {
        let mut length = [0; 4];
        self.receive_exactly(&mut length);
        let mut message = vec![0; u32::from_le_bytes(length) as usize];
        self.receive_exactly(&mut message);
        message
    }

    pub fn ask_for_descriptor(&mut self, report: &Report) -> Option<(u64, u64)> {
        self.send(report);
        self.receive_descriptor()
    }

    fn receive_descriptor(&mut self) -> Option<(u64, u64)> {
        let mut value = [0; 8];
        self.receive_exactly(&mut value).map(|fd| (fd, u64::from_le_bytes(value)))
    }
}
