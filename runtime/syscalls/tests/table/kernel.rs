//! Runs calls on marked buffers, and checks that the kernel changes only the declared bytes.

use crate::{entries, known, padded};
use retake_syscalls::{Argument, Handling, Length, number};
use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

const BUFFER: usize = 4096;
const MARK: u8 = 0xa5;

#[derive(Clone, Copy)]
enum Value<'a> {
    Is(u64),
    /// A pointer to a marked buffer that begins with these bytes.
    To(&'a [u8]),
}
use Value::{Is, To};

const BLANK: Value = To(&[]);
const ROOT: Value = To(b"/\0");
const SOCKLEN: Value = To(&128u32.to_le_bytes());

fn fd(file: &impl AsRawFd) -> Value<'static> {
    Is(file.as_raw_fd() as u64)
}

fn size(length: Length, index: usize, arguments: &[u64; 6], buffers: &[Vec<u8>]) -> u64 {
    let word = |index: usize, offset: usize| {
        u64::from(u32::from_le_bytes(*buffers[index][offset..].first_chunk().unwrap()))
    };
    let linear = |count, unit, header| u64::from(header) + u64::from(unit) * count;
    match length {
        Length::Fixed(size) => size.into(),
        Length::Counted { argument, unit, header }
        | Length::CountedInt { argument, unit, header } => {
            linear(arguments[usize::from(argument)], unit, header)
        }
        Length::Behind { argument, unit } => linear(word(argument.into(), 0), unit, 0),
        Length::AddressBehind { argument } => word(argument.into(), 0),
        Length::Bits { argument } => arguments[usize::from(argument)].div_ceil(64) * 8,
        Length::Pages { argument } => arguments[usize::from(argument)].div_ceil(4096),
        Length::Inside { offset, unit, header } => {
            linear(word(index, offset as usize), unit, header)
        }
        other => panic!("only the recorder's audit checks {other:?}"),
    }
}

/// Returns the call's result.
#[track_caller]
fn check(name: &str, values: &[Value]) -> i64 {
    let mut buffers = vec![vec![MARK; BUFFER]; values.len()];
    for (value, buffer) in values.iter().zip(&mut buffers) {
        if let To(start) = value {
            buffer[..start.len()].copy_from_slice(start);
        }
    }
    let before = buffers.clone();
    let registers = values.iter().zip(&mut buffers).map(|(value, buffer)| match value {
        Is(value) => *value,
        To(_) => buffer.as_mut_ptr() as u64,
    });
    let arguments @ [a, b, c, d, e, f] = padded(&registers.collect::<Vec<_>>());
    // SAFETY: the tests make calls that write only through their arguments, and each buffer is
    // larger than any structure or length that they pass.
    let result = unsafe { libc::syscall(number(name).unwrap() as i64, a, b, c, d, e, f) };

    let row = known(name, &arguments);
    for (index, (old, new)) in before.iter().zip(&buffers).enumerate() {
        let declared = match row.arguments.get(index) {
            Some(&Argument::Out(length)) => size(length, index, &arguments, &before),
            Some(&Argument::Filled { capacity, unit, header }) if result >= 0 => {
                let filled = u64::from(header) + u64::from(unit) * result as u64;
                filled.min(size(capacity, index, &arguments, &before))
            }
            _ => 0,
        };
        let changed = (0..BUFFER).rfind(|&at| old[at] != new[at]).map_or(0, |at| at as u64 + 1);
        assert!(changed <= declared, "{name} wrote {changed} bytes of argument {index}");
    }
    result
}

#[track_caller]
fn succeeds(name: &str, values: &[Value]) -> u64 {
    u64::try_from(check(name, values)).unwrap_or_else(|_| panic!("{name} failed"))
}

#[test]
fn files() {
    let root = File::open("/").unwrap();
    succeeds("stat", &[ROOT, BLANK]);
    succeeds("statx", &[fd(&root), ROOT, Is(0), Is(0xfff), BLANK]);
    succeeds("fstatfs", &[fd(&root), BLANK]);
    succeeds("getdents64", &[fd(&root), BLANK, Is(100)]);
    succeeds("getcwd", &[BLANK, Is(4000)]);
    succeeds("readlink", &[To(b"/proc/self/exe\0"), BLANK, Is(5)]);
    succeeds("fcntl", &[fd(&root), Is(libc::F_GETLK as u64), To(&[0; 24])]);
    // Not every file system has these.
    check("name_to_handle_at", &[fd(&root), ROOT, To(&[128, 0, 0, 0]), BLANK, Is(0)]);
    check("name_to_handle_at", &[fd(&root), ROOT, To(&[0; 4]), BLANK, Is(1)]);
    check("ioctl", &[fd(&root), Is(libc::FS_IOC_GETFLAGS), BLANK]);
}

#[test]
fn processes_and_time() {
    for name in ["uname", "sysinfo", "times", "time"] {
        succeeds(name, &[BLANK]);
    }
    for name in ["getrusage", "getitimer", "clock_getres", "sched_getparam", "getrlimit"] {
        succeeds(name, &[Is(0), BLANK]);
    }
    succeeds("getresuid", &[BLANK, BLANK, BLANK]);
    succeeds("getcpu", &[BLANK, BLANK, BLANK]);
    succeeds("getgroups", &[Is(1000), BLANK]);
    succeeds("sched_getaffinity", &[Is(0), Is(1024), BLANK]);
    succeeds("sched_getattr", &[Is(0), BLANK, Is(200), Is(0)]);
    succeeds("rt_sigaction", &[Is(10), Is(0), BLANK, Is(8)]);
    succeeds("sigaltstack", &[Is(0), BLANK]);
    succeeds("prctl", &[Is(libc::PR_GET_NAME as u64), BLANK]);
    succeeds("capget", &[To(&[0x22, 5, 8, 0x20, 0, 0, 0, 0]), BLANK]);
}

#[test]
fn failures_that_write() {
    // An unknown version, and a size that is too small.
    assert_eq!(check("capset", &[To(&[0; 8]), BLANK]), -1);
    assert_eq!(check("sched_setattr", &[Is(0), To(&[1, 0, 0, 0]), Is(0)]), -1);
}

#[test]
fn terminals() {
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    for request in [libc::TCGETS, libc::TCGETS2, libc::TCGETA, libc::TIOCGWINSZ, libc::TIOCGPTN] {
        succeeds("ioctl", &[fd(&terminal), Is(request), BLANK]);
    }
}

#[test]
fn sockets() {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    succeeds("getsockname", &[fd(&socket), BLANK, SOCKLEN]);
    succeeds("getsockopt", &[fd(&socket), Is(1), Is(libc::SO_LINGER as u64), BLANK, SOCKLEN]);
    succeeds("ioctl", &[fd(&socket), Is(libc::SIOCGIFFLAGS), To(b"lo\0")]);
    for flags in [0, libc::MSG_TRUNC as u64] {
        socket.send_to(b"a datagram", socket.local_addr().unwrap()).unwrap();
        succeeds("recvfrom", &[fd(&socket), BLANK, Is(4), Is(flags), BLANK, SOCKLEN]);
    }
}

#[test]
fn waiting() {
    let (mut writer, reader) = UnixStream::pair().unwrap();
    writer.write_all(b"ready").unwrap();
    let second = To(&1u128.to_le_bytes());
    let readable = [reader.as_raw_fd().to_le_bytes(), [1, 0, 0, 0]].concat();
    assert_eq!(succeeds("ppoll", &[To(&readable), Is(1), second, Is(0), Is(8)]), 1);
    let set = (1u128 << reader.as_raw_fd()).to_le_bytes();
    assert_eq!(succeeds("select", &[Is(128), To(&set), Is(0), Is(0), second]), 1);

    let epoll = Is(succeeds("epoll_create1", &[Is(libc::EPOLL_CLOEXEC as u64)]));
    succeeds("epoll_ctl", &[epoll, Is(1), fd(&reader), To(&1u128.to_le_bytes())]);
    assert_eq!(succeeds("epoll_wait", &[epoll, BLANK, Is(8), Is(0)]), 1);
    succeeds("close", &[epoll]);
    assert_eq!(succeeds("read", &[fd(&reader), BLANK, Is(100)]), 5);
}

#[test]
fn message_queues() {
    let queue = Is(succeeds("msgget", &[Is(0), Is(0o600)]));
    succeeds("msgsnd", &[queue, To(b"\x01\0\0\0\0\0\0\0text"), Is(4), Is(0)]);
    succeeds("msgctl", &[queue, Is(libc::IPC_STAT as u64), BLANK]);
    assert_eq!(succeeds("msgrcv", &[queue, BLANK, Is(100), Is(0), Is(0)]), 4);
    succeeds("msgctl", &[queue, Is(libc::IPC_RMID as u64)]);
}

#[test]
fn what_is_said_to_be_absent_is() {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut checked = 0;
    for entry in entries() {
        let Handling::Refused { errno, reason, .. } = entry.row.handling else { continue };
        if !reason.starts_with("Linux does not implement") {
            continue;
        }
        let mut values = entry.arguments.map(Is);
        if let [Argument::Fd, ..] = entry.row.arguments {
            (values[0], values[2]) = (fd(&socket), To(b"lo\0"));
        }
        assert_eq!(check(entry.row.name, &values), -1, "{}", entry.title());
        let found = std::io::Error::last_os_error().raw_os_error().unwrap();
        // A container's filter may answer first.
        assert!([errno, libc::EPERM].contains(&found), "{} gave {found}", entry.title());
        checked += 1;
    }
    assert!(checked > 40);
}
