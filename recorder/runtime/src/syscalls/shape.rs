//! Which calls are simple enough for the quick path. The compiler works that out from their rows.

use retake_syscalls::{Argument, Blocking, Custom, Handling, Length, Row};

/// The only memory that a simple call's records speak of. Numbers in a `u8` are of arguments.
#[derive(Clone, Copy)]
pub enum Buffer {
    None,
    Out {
        size: u16,
    },
    /// The argument `count` says how many items fit. With `is_int`, only its lower half does.
    Filled {
        count: u8,
        is_int: bool,
        unit: u8,
    },
    Sent {
        length: u8,
    },
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// How many arguments it takes.
    pub count: u8,
    pub blocking: Blocking,
    pub buffer: Buffer,
    /// The argument that points to the buffer.
    pub pointer: u8,
    /// A bit for each argument that must be null for the call to be simple.
    pub nulls: u8,
    /// An argument, and the bits of it that would choose another row.
    selector: (u8, u32),
    /// The argument that is a timeout in milliseconds.
    pub timeout: Option<u8>,
    pub is_clock: bool,
}

pub static SHAPES: [Option<Shape>; retake_syscalls::LIMIT] = {
    let (mut shapes, mut number) = ([None; _], 0);
    while number < shapes.len() {
        if let Some(row) = retake_syscalls::row(number as u64)
            && !needs_more_than_its_row(number as i64)
        {
            shapes[number] = Shape::derive(row);
        }
        number += 1;
    }
    shapes
};

/// The plain calls that may need more than forwarding.
pub const fn needs_more_than_its_row(number: i64) -> bool {
    let sends_signal = matches!(
        number,
        libc::SYS_kill | libc::SYS_tkill | libc::SYS_tgkill | libc::SYS_pidfd_send_signal
    );
    sends_signal || matches!(number, libc::SYS_pause | libc::SYS_unshare | libc::SYS_futex)
}

impl Shape {
    /// Whether the call is simple with these arguments.
    #[inline(always)]
    pub fn admits(&self, argument: impl Fn(u8) -> u64) -> bool {
        let ((selector, bits), mut nulls) = (self.selector, self.nulls);
        while nulls != 0 && argument(nulls.trailing_zeros() as u8) == 0 {
            nulls &= nulls - 1;
        }
        nulls == 0 && argument(selector) as u32 & bits == 0
    }

    const fn derive(row: &Row) -> Option<Self> {
        let is_clock = match row.handling {
            Handling::Plain => false,
            Handling::Custom(Custom::Clock) => true,
            // Only the variant for zero, which is the usual one where flags choose.
            Handling::Select { argument, mask, mut variants, .. } if mask >> 32 == 0 => {
                while let [variant, later @ ..] = variants {
                    if variant.selector & !variant.ignored == 0 {
                        return match Self::derive(&variant.row) {
                            Some(shape @ Self { selector: (_, 0), .. }) => {
                                Some(Self { selector: (argument, mask as u32), ..shape })
                            }
                            _ => None,
                        };
                    }
                    variants = later;
                }
                return None;
            }
            _ => return None,
        };
        let mut shape = Self {
            count: row.arguments.len() as u8,
            blocking: row.blocking,
            buffer: Buffer::None,
            pointer: 0,
            nulls: 0,
            selector: (0, 0),
            timeout: None,
            is_clock,
        };
        let mut index = 0;
        while index < shape.count {
            use Argument::*;
            match row.arguments[index as usize] {
                Int | Long | Size | Hex | Mode | Signal | Fd | DirFd | Pointer => {}
                Named(_) | Flags(_) | Mixed(_) => {}
                TimeoutMs => shape.timeout = Some(index),
                argument => match (shape.buffer, Buffer::of(argument)) {
                    (Buffer::None, Some(buffer)) => (shape.buffer, shape.pointer) = (buffer, index),
                    _ => shape.nulls |= 1 << index,
                },
            }
            index += 1;
        }
        Some(shape)
    }
}

impl Buffer {
    const fn of(argument: Argument) -> Option<Self> {
        Some(match argument {
            Argument::Out(Length::Fixed(size @ ..4096)) => Self::Out { size: size as u16 },
            Argument::Sent { length } => Self::Sent { length },
            Argument::Filled { capacity, unit: unit @ ..256, header: 0 } => {
                let (count, is_int) = match capacity {
                    Length::Counted { argument, unit: same, header: 0 } if same == unit => {
                        (argument, false)
                    }
                    Length::CountedInt { argument, unit: same, header: 0 } if same == unit => {
                        (argument, true)
                    }
                    _ => return None,
                };
                Self::Filled { count, is_int, unit: unit as u8 }
            }
            _ => return None,
        })
    }
}
