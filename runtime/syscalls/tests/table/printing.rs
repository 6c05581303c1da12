use crate::{entries, padded};
use retake_syscalls::{Printed, errno_name, number, signal_name};

const AT_FDCWD: u64 = -100i64 as u64;

/// `bytes`, unless empty, lie behind every pointer.
fn print_number(number: u64, arguments: &[u64], result: Option<i64>, bytes: &[u8]) -> String {
    let bytes = (!bytes.is_empty()).then_some(bytes);
    let arguments = padded(arguments);
    Printed { number, arguments, result, argument_bytes: &|_| bytes, written_at: &|_| bytes }
        .to_string()
}

/// Takes the call's name from the expected line.
#[track_caller]
fn prints(arguments: &[u64], result: i64, bytes: &[u8], expected: &str) {
    let call = number(expected.split_once('(').unwrap().0).unwrap();
    assert_eq!(print_number(call, arguments, Some(result), bytes), expected);
}

#[test]
fn opening_shows_a_mode_only_when_it_creates() {
    let expected = r#"openat(AT_FDCWD, "/etc/passwd", O_RDONLY|O_CLOEXEC) = 3"#;
    prints(&[AT_FDCWD, 8, 0x8_0000, 0o777], 3, b"/etc/passwd", expected);
    prints(&[8, 0o101, 0o644], -2, b"x\0", r#"open("x", O_WRONLY|O_CREAT, 0644) = -1 ENOENT"#);
    prints(&[8, 0x41_0002, 0], 4, b"", "open(0x8, O_RDWR|O_TMPFILE, 000) = 4");
}

#[test]
fn flags_and_values() {
    let expected = "mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x7f0000";
    prints(&[0, 4096, 0, 0x22, 0xffff_ffff], 0x7f_0000, b"", expected);
    prints(&[16, 1, 0x43], 0, b"", "mprotect(0x10, 1, PROT_READ|PROT_WRITE|0x40) = 0");
    let expected = "clone(SIGCHLD|CLONE_VM|CLONE_VFORK, NULL, NULL, NULL, NULL) = 9";
    prints(&[0x4111], 9, b"", expected);
    prints(&[2, 0x8_0001], 3, b"", "socket(AF_INET, SOCK_STREAM|SOCK_CLOEXEC, 0) = 3");
    prints(&[7, 15], -4000, b"", "kill(7, SIGTERM) = -1 (errno 4000)");
    prints(&[8, 0], 0, &[3, 0, 0, 0, 4, 0, 0, 0], "pipe2([3, 4], 0) = 0");
}

#[test]
fn variants() {
    prints(&[1, 0x5401, 16], -25, b"", "ioctl(1, TCGETS, 0x10) = -1 ENOTTY");
    prints(&[1, 0x1234, 16], -25, b"", "ioctl(1, 0x1234, 0x10) = -1 ENOTTY");
    prints(&[16, 0x81, 1], 0, b"", "futex(0x10, FUTEX_WAKE|FUTEX_PRIVATE_FLAG, 1) = 0");
    prints(&[3, 1, 4, 16, 32], 0, b"", "getsockopt(3, SOL_SOCKET, SO_ERROR, 0x10, 0x20) = 0");
    prints(&[0xffff_ffff], 0, b"", "personality(0xffffffff) = 0");
}

#[test]
fn data_is_escaped_and_cut_short() {
    let expected = r#"read(0, "\33[\0001\"\\\n\377", 99) = 8"#;
    prints(&[0, 8, 99], 8, b"\x1b[\x001\"\\\n\xffbeyond the result", expected);
    prints(&[0, 8, 99], 40, &[b'a'; 40], &format!("read(0, \"{}\"..., 99) = 40", "a".repeat(32)));
    prints(&[0, 8, 99], 0, b"", r#"read(0, "", 99) = 0"#);
    prints(&[0, 8, 99], -11, b"stale", "read(0, 0x8, 99) = -1 EAGAIN");
}

#[test]
fn socket_addresses() {
    let connects = |bytes: &[u8], address: &str| {
        prints(&[3, 8, 16], 0, bytes, &format!("connect(3, {address}, 16) = 0"));
    };
    connects(b"\x01\0/run/x\0junk", r#"{AF_UNIX, "/run/x"}"#);
    connects(b"\x01\0\0a\0b", r#"{AF_UNIX, @"a\0b"}"#);
    connects(&[2, 0, 0, 80, 127, 0, 0, 1], "{AF_INET, 127.0.0.1:80}");
    connects(&[&[10, 0, 1, 0][..], &[0; 19], &[1]].concat(), "{AF_INET6, [::1]:256}");
    connects(&[2, 0, 9], r#"{AF_INET, "\t"}"#);
    connects(&[0, 0], "{AF_UNSPEC}");
}

#[test]
fn unfinished_and_unknown_calls() {
    assert_eq!(print_number(0, &[0, 8, 1], None, b"x"), "read(0, 0x8, 1) = ?");
    let expected = "syscall_999(0x1, 0, 0, 0, 0, 0) = -1 ENOSYS";
    assert_eq!(print_number(999, &[1], Some(-38), b""), expected);
}

#[test]
fn names_of_signals_and_errors() {
    assert!((1..=64).all(|signal| signal_name(signal).is_some()));
    assert_eq!([-1, 0, 34, 65].map(signal_name), [None, None, Some("SIGRT_2"), None]);
    assert!((1..=133).all(|errno| errno_name(errno).is_some() != [41, 58].contains(&errno)));
    assert_eq!([i32::MIN, 0, 11].map(errno_name), [None, None, Some("EAGAIN")]);
}

#[test]
fn any_input_prints_as_one_line_of_ascii() {
    let mut random = fastrand::Rng::with_seed(1);
    for entry in entries() {
        for _ in 0..30 {
            let mut value = || [0, 1, 1 << 63, u64::MAX, random.u64(..)][random.usize(..5)];
            let arguments =
                entry.arguments.map(|chosen| if chosen == 0 { value() } else { chosen });
            let result = value() as i64;
            let mut bytes = vec![[1, 2, 10, 27][random.usize(..4)], 0];
            bytes.resize_with(random.usize(..40), || random.u8(..));
            let line = print_number(entry.number, &arguments, Some(result), &bytes);
            assert!(line.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{line:?}");
        }
    }
}
