//! The framing of gdb's remote protocol.

use crate::status::Failure;
use std::io::{self, BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

/// Longer packets get an error reply.
pub const MAX_PACKET: usize = 128 << 10;
const INTERRUPT: u8 = 3;
/// gdb gives up on a server that is silent for two seconds.
const KEEP_ALIVE: Duration = Duration::from_millis(700);

pub enum Incoming {
    Packet(Vec<u8>),
    /// It is cut off, too long or fails its checksum.
    Garbled,
    /// The client asks for the last packet again.
    Again,
}

type Sink = Arc<Mutex<Box<dyn Write + Send>>>;

/// The sending half. A client that has gone is noticed by the receiving half.
#[derive(Clone)]
pub struct Sending(Sink);

fn frame(start: u8, body: &[u8]) -> Vec<u8> {
    let mut frame = vec![start];
    for &byte in body {
        if b"#$}*".contains(&byte) { frame.extend([b'}', byte ^ 0x20]) } else { frame.push(byte) }
    }
    let sum = checksum(&frame[1..]);
    frame.extend(format!("#{sum:02x}").bytes());
    frame
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

impl Sending {
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Box::new(output))))
    }

    pub fn raw(&self, bytes: &[u8]) {
        let mut output = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = output.write_all(bytes).and_then(|()| output.flush());
    }

    pub fn packet(&self, body: &[u8]) {
        self.raw(&frame(b'$', body));
    }

    /// Shows text on gdb's console. It is allowed only during a motion or a `monitor` command.
    pub fn console(&self, text: &str) {
        for part in text.as_bytes().chunks(4096) {
            self.packet(format!("O{}", hex(part)).as_bytes());
        }
    }

    /// Sends notifications, which clients ignore, for as long as `work` takes.
    pub fn keeping_alive<T>(&self, work: impl FnOnce() -> T) -> T {
        let (done, wait) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // If no thread is to be had, a client may give up on long work.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while wait.recv_timeout(KEEP_ALIVE) == Err(RecvTimeoutError::Timeout) {
                    self.raw(&frame(b'%', b"Retake:busy"));
                }
            });
            let result = work();
            drop(done);
            result
        })
    }
}

/// Reads on a thread of its own, so that Ctrl-C, or a client that leaves, ends a motion.
pub fn receive(
    input: impl Read + Send + 'static,
    interrupt: Arc<AtomicBool>,
) -> Result<Receiver<Incoming>, Failure> {
    let (sender, receiver) = mpsc::channel();
    let reading = thread::Builder::new().spawn(move || {
        let _ = split(BufReader::new(input).bytes(), &sender, &interrupt);
        interrupt.store(true, Ordering::Relaxed);
    });
    reading.map(|_| receiver).map_err(Failure::no_thread)
}

fn split(
    mut bytes: impl Iterator<Item = io::Result<u8>>,
    sender: &Sender<Incoming>,
    interrupt: &AtomicBool,
) -> Option<()> {
    let mut body: Option<Vec<u8>> = None;
    loop {
        match (bytes.next()?.ok()?, &mut body) {
            (b'$', None) => body = Some(Vec::new()),
            (b'$', Some(unfinished)) => {
                unfinished.clear();
                sender.send(Incoming::Garbled).ok()?;
            }
            (b'#', Some(_)) => {
                let (body, sum) = (body.take()?, [bytes.next()?.ok()?, bytes.next()?.ok()?]);
                let is_sound =
                    body.len() <= MAX_PACKET && unhex(sum) == Some(vec![checksum(&body)]);
                interrupt.store(false, Ordering::Relaxed);
                sender
                    .send(if is_sound { Incoming::Packet(body) } else { Incoming::Garbled })
                    .ok()?;
            }
            (byte, Some(body)) if body.len() <= MAX_PACKET => body.push(byte),
            (INTERRUPT, None) => interrupt.store(true, Ordering::Relaxed),
            (b'-', None) => sender.send(Incoming::Again).ok()?,
            _ => {}
        }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

pub fn unhex(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    let (pairs, []) = text.as_ref().as_chunks() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

pub fn unescape(data: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, mut plain) = (data.iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        plain.push(if byte == b'}' { bytes.next()? ^ 0x20 } else { byte });
    }
    Some(plain)
}

/// Exactly `N` hexadecimal numbers with commas between them.
pub fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let all: Option<Vec<_>> = text.split(',').map(|it| u64::from_str_radix(it, 16).ok()).collect();
    all?.try_into().ok()
}
