//! Shows a call as strace would. Everything comes from a trace, so nothing is trusted: any
//! arguments and any bytes print as one line of printable ASCII.

use crate::names::{self, Names};
use crate::{Argument, Custom, Handling, Returns, Row, Variant, errno_name, signal_name, table};
use core::fmt::{self, Display, Formatter, Write};
use core::net::{Ipv4Addr, Ipv6Addr};

/// How many bytes of a buffer are shown.
const PREVIEW: usize = 32;
/// Results from this one to -1 are errors.
const LOWEST_ERROR: i64 = -4095;

/// Displays as `openat(AT_FDCWD, "/etc/passwd", O_RDONLY|O_CLOEXEC) = 3`.
pub struct Printed<'a> {
    pub number: u64,
    pub arguments: [u64; 6],
    /// `None` for a call that has not returned, which displays as `= ?`.
    pub result: Option<i64>,
    /// The logged bytes that the argument with this index points to.
    pub argument_bytes: &'a dyn Fn(usize) -> Option<&'a [u8]>,
    /// The first bytes that the call wrote at this address.
    pub written_at: &'a dyn Fn(u64) -> Option<&'a [u8]>,
}

/// The name of a variant, which stands for the bits of an argument under `mask`.
#[derive(Clone, Copy)]
struct Selector {
    name: &'static str,
    mask: u64,
}

impl Display for Printed<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (row, selectors) = match table::row(self.number) {
            Some(row) => {
                f.write_str(row.name)?;
                self.resolve(row)
            }
            None => {
                write!(f, "syscall_{}", self.number)?;
                (&table::UNKNOWN, [None; 6])
            }
        };
        f.write_char('(')?;
        for (index, &kind) in self.shown_arguments(row).iter().enumerate() {
            if index > 0 {
                f.write_str(", ")?;
            }
            match selectors[index] {
                Some(selector) => selected(f, selector, kind, self.arguments[index])?,
                None => self.argument(f, row, index, kind)?,
            }
        }
        f.write_str(") = ")?;
        match self.result {
            None => f.write_char('?'),
            Some(error @ LOWEST_ERROR..0) => match errno_name(-error as i32) {
                Some(name) => write!(f, "-1 {name}"),
                None => write!(f, "-1 (errno {})", -error),
            },
            Some(address) if row.returns == Returns::Address => hex(f, address as u64),
            Some(number) => write!(f, "{number}"),
        }
    }
}

impl<'a> Printed<'a> {
    /// Like [`crate::lookup`], but also keeps the names of the variants on the way.
    fn resolve(&self, mut row: &'static Row) -> (&'static Row, [Option<Selector>; 6]) {
        let mut selectors = [None; 6];
        while let Handling::Select { argument, mask, variants, .. } = row.handling {
            let index = usize::from(argument);
            let Some(variant) = Variant::find(variants, self.arguments[index] & mask) else {
                break;
            };
            if variant.is_constant() {
                selectors[index] = Some(Selector { name: variant.name, mask });
            }
            row = &variant.row;
        }
        (row, selectors)
    }

    /// The mode of a file that is not being created is whatever the register held.
    fn shown_arguments(&self, row: &Row) -> &'static [Argument] {
        const CREATES: u64 = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u64;
        match (row.handling, row.arguments) {
            (Handling::Custom(Custom::Open), [before @ .., Argument::Mixed(_), Argument::Mode])
                if self.arguments[before.len()] & CREATES == 0 =>
            {
                &row.arguments[..=before.len()]
            }
            _ => row.arguments,
        }
    }

    fn argument(&self, f: &mut Formatter, row: &Row, index: usize, kind: Argument) -> fmt::Result {
        let value = self.arguments[index];
        let int = value as i32;
        let bits = u64::from(value as u32);
        match kind {
            Argument::DirFd if int == libc::AT_FDCWD => f.write_str("AT_FDCWD"),
            Argument::Int | Argument::Fd | Argument::DirFd | Argument::TimeoutMs => {
                write!(f, "{int}")
            }
            Argument::Long => write!(f, "{}", value as i64),
            Argument::Size => write!(f, "{value}"),
            Argument::Hex => hex(f, value),
            Argument::Mode => write!(f, "0{bits:02o}"),
            Argument::Signal => name_or_number(f, signal_name(int), int),
            Argument::Named(names) => name_or_number(f, names::find(names, bits), int),
            Argument::Flags(names) => flags(f, None, names, bits),
            Argument::Mixed(mixed) => match names::find(mixed.values, bits & mixed.mask) {
                Some(name) => flags(f, Some(name), mixed.flags, bits & !mixed.mask),
                None => flags(f, None, mixed.flags, bits),
            },
            _ if value == 0 => f.write_str("NULL"),
            _ => match self.pointee(row, index, kind) {
                Some(pointee) => pointee.fmt(f),
                None => hex(f, value),
            },
        }
    }

    /// What a pointer led to, if the log has it and it is worth showing.
    fn pointee(&self, row: &Row, index: usize, kind: Argument) -> Option<Pointee<'a>> {
        let logged = || (self.argument_bytes)(index);
        let success = || u64::try_from(self.result?).ok();
        let written = || success().and_then(|_| (self.written_at)(self.arguments[index]));
        match (kind, row.name) {
            (Argument::Path, _) => Some(Pointee::Text(until_zero(logged()?))),
            (Argument::Address { .. }, _) => Some(Pointee::Address(logged()?)),
            (Argument::Sent { length }, _) => {
                Some(Pointee::Data(logged()?, self.arguments[usize::from(length)]))
            }
            (Argument::Filled { .. }, "getdents" | "getdents64") => None,
            (Argument::Filled { .. }, "getcwd") => Some(Pointee::Text(until_zero(written()?))),
            (Argument::Filled { unit: 1, header: 0, .. }, _) => match success()? {
                0 => Some(Pointee::Text(b"")),
                length => Some(Pointee::Data(written()?, length)),
            },
            (Argument::Out(_), "pipe" | "pipe2" | "socketpair") => {
                let fd = |offset| field(written()?, offset).map(i32::from_le_bytes);
                Some(Pointee::Descriptors([fd(0)?, fd(4)?]))
            }
            _ => None,
        }
    }
}

enum Pointee<'a> {
    Text(&'a [u8]),
    /// The start of a buffer, and its whole length.
    Data(&'a [u8], u64),
    Address(&'a [u8]),
    Descriptors([i32; 2]),
}

impl Display for Pointee<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(bytes) => Quoted(bytes).fmt(f),
            Self::Data(bytes, length) => {
                let shown = length.min(bytes.len().min(PREVIEW) as u64);
                let more = if shown < length { "..." } else { "" };
                write!(f, "{}{more}", Quoted(&bytes[..shown as usize]))
            }
            Self::Address(bytes) => socket_address(f, bytes),
            Self::Descriptors([first, second]) => write!(f, "[{first}, {second}]"),
        }
    }
}

fn socket_address(f: &mut Formatter, bytes: &[u8]) -> fmt::Result {
    let Some((family, rest)) = bytes.split_first_chunk() else {
        return Quoted(bytes).fmt(f);
    };
    let family = u16::from_le_bytes(*family);
    f.write_char('{')?;
    name_or_number(f, names::find(names::FAMILIES, family.into()), family.into())?;
    let port = field(bytes, 2).map(u16::from_be_bytes);
    let ipv4 = field::<4>(bytes, 4).map(Ipv4Addr::from);
    let ipv6 = field::<16>(bytes, 8).map(Ipv6Addr::from);
    match (i32::from(family), rest, port.zip(ipv4), port.zip(ipv6)) {
        (_, [], ..) => {}
        (libc::AF_UNIX, [0, name @ ..], ..) => write!(f, ", @{}", Quoted(name))?,
        (libc::AF_UNIX, path, ..) => write!(f, ", {}", Quoted(until_zero(path)))?,
        (libc::AF_INET, _, Some((port, host)), _) => write!(f, ", {host}:{port}")?,
        (libc::AF_INET6, _, _, Some((port, host))) => {
            match field(bytes, 24).map_or(0, u32::from_le_bytes) {
                0 => write!(f, ", [{host}]:{port}")?,
                scope => write!(f, ", [{host}%{scope}]:{port}")?,
            }
        }
        _ => write!(f, ", {}", Pointee::Data(rest, rest.len() as u64))?,
    }
    f.write_char('}')
}

/// A C string literal.
struct Quoted<'a>(&'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for (index, &byte) in self.0.iter().enumerate() {
            match byte {
                b'"' | b'\\' => write!(f, "\\{}", char::from(byte))?,
                b'\n' => f.write_str("\\n")?,
                b'\r' => f.write_str("\\r")?,
                b'\t' => f.write_str("\\t")?,
                b' '..=b'~' => f.write_char(char::from(byte))?,
                // A shorter escape would take in the digit that follows.
                _ if matches!(self.0.get(index + 1), Some(b'0'..=b'7')) => {
                    write!(f, "\\{byte:03o}")?;
                }
                _ => write!(f, "\\{byte:o}")?,
            }
        }
        f.write_char('"')
    }
}

fn selected(f: &mut Formatter, selector: Selector, kind: Argument, value: u64) -> fmt::Result {
    let names = if let Argument::Flags(names) = kind { names } else { &[] };
    flags(f, Some(selector.name), names, u64::from(value as u32) & !selector.mask)
}

/// Joins `first`, the names of the bits, and any bits that have none.
fn flags(f: &mut Formatter, first: Option<&str>, names: Names, mut bits: u64) -> fmt::Result {
    if bits == 0 {
        return f.write_str(first.or(names::find(names, 0)).unwrap_or("0"));
    }
    f.write_str(first.unwrap_or(""))?;
    let mut separator = if first.is_some() { "|" } else { "" };
    for &(flag, name) in names {
        if flag != 0 && bits & flag == flag {
            write!(f, "{separator}{name}")?;
            separator = "|";
            bits &= !flag;
        }
    }
    if bits != 0 {
        write!(f, "{separator}{bits:#x}")?;
    }
    Ok(())
}

fn name_or_number(f: &mut Formatter, name: Option<&str>, number: i32) -> fmt::Result {
    match name {
        Some(name) => f.write_str(name),
        None => write!(f, "{number}"),
    }
}

fn hex(f: &mut Formatter, value: u64) -> fmt::Result {
    if value == 0 { f.write_char('0') } else { write!(f, "{value:#x}") }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
