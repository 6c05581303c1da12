//! The ways in which a chunk may be compressed.

use std::cell::RefCell;
use std::io;
use zstd::zstd_safe::{self, CCtx, DCtx};

const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Zstd = 0,
    /// Twice as fast, and half as large again: for when the program needs the processor.
    Lz4 = 1,
}

impl Codec {
    pub(super) fn from_number(number: u8) -> Option<Self> {
        [Self::Zstd, Self::Lz4].into_iter().find(|codec| *codec as u8 == number)
    }

    pub(super) fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Zstd => {
                let mut body = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
                COMPRESSOR
                    .with_borrow_mut(|context| context.compress(&mut body, bytes, ZSTD_LEVEL))
                    // With room for the worst case, it can lack nothing but memory.
                    .map_err(|_| io::ErrorKind::OutOfMemory)?;
                Ok(body)
            }
            Self::Lz4 => Ok(lz4_flex::block::compress(bytes)),
        }
    }

    /// `None` unless `body` holds exactly `length` bytes.
    pub(super) fn decompress(self, body: &[u8], length: usize) -> Option<Vec<u8>> {
        let bytes = match self {
            Self::Zstd => {
                let mut bytes = Vec::with_capacity(length);
                DECOMPRESSOR
                    .with_borrow_mut(|context| context.decompress(&mut bytes, body))
                    .ok()?;
                bytes
            }
            Self::Lz4 => lz4_flex::block::decompress(body, length).ok()?,
        };
        (bytes.len() == length).then_some(bytes)
    }
}
