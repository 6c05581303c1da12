//! The rules that the recorder relies on.

use crate::{entries, known, padded};
use retake_syscalls::Argument::{self, *};
use retake_syscalls::{Blocking, Handling, Length, Lookup, Variant, lookup, name, number};
use std::collections::HashSet;

#[test]
fn every_number_of_linux_7_3_has_a_row_with_its_own_name() {
    for call in 0..1024 {
        assert_eq!(name(call).is_some(), matches!(call, 0..=336 | 424..=472), "{call}");
        if let Some(name) = name(call) {
            assert_eq!(number(name), Some(call));
        }
    }
    assert_eq!(number("no_such_call"), None);
}

#[test]
fn lookup_reaches_every_row() {
    for entry in entries().iter().filter(|entry| !entry.selects()) {
        let found = known(entry.row.name, &entry.arguments);
        assert_eq!(format!("{found:?}"), format!("{:?}", entry.row), "{}", entry.title());
    }
}

#[test]
fn lookup_reports_what_it_does_not_know() {
    for call in [337, 473, 0x4000_0001, u64::MAX] {
        assert!(matches!(lookup(call, &[0; 6]), Lookup::UnknownCall));
    }
    assert!(matches!(
        lookup(16, &padded(&[0, 0xffff_ffff_8000_1234])),
        Lookup::UnknownVariant { row, selector: 0x8000_1234, errno: libc::ENOTTY }
            if row.name == "ioctl"
    ));
}

#[test]
fn a_structure_that_grows_is_known_at_every_size() {
    for request in [0xc040_ff0b, 0xc058_ff0b, 0xc400_ff0b] {
        assert!(matches!(known("ioctl", &[0, request]).arguments[2], Out(Length::Encoded)));
    }
}

#[test]
fn selectors_are_distinct_and_reach_the_log() {
    let entries = entries();
    for entry in &entries {
        let Handling::Select { argument, mask, variants, .. } = entry.row.handling else {
            continue;
        };
        let title = entry.title();
        let mut seen = HashSet::new();
        for variant in variants {
            assert!(!seen.contains(&Variant::OTHER), "{title} {} is hidden", variant.name);
            let first =
                variants.iter().find(|it| (it.selector ^ variant.selector) & !it.ignored == 0);
            assert_eq!(first.unwrap().name, variant.name, "{title}");
            assert!(seen.insert(variant.selector), "{title} {} repeats", variant.name);
            assert!(variant.selector == Variant::OTHER || variant.selector & !mask == 0, "{title}");
            assert_eq!(variant.row.name, entry.row.name);
            // The log keeps only the arguments that a row takes.
            assert!(usize::from(argument) < variant.row.arguments.len(), "{title}");
        }
    }
}

/// `structure` is the size of what holds the pointer to a nested buffer.
fn is_sound(arguments: &[Argument], length: Length, structure: Option<u32>) -> bool {
    let at = |index: u8| arguments.get(usize::from(index));
    match length {
        Length::Fixed(size) | Length::Unstated { most: size } => size > 0,
        Length::Counted { argument, .. } | Length::Pages { argument } => {
            matches!(at(argument), Some(Size))
        }
        Length::CountedInt { argument, .. } => matches!(at(argument), Some(Int)),
        Length::Bits { argument } => matches!(at(argument), Some(Int | Size)),
        Length::Behind { argument, .. } | Length::AddressBehind { argument } => {
            matches!(at(argument), Some(Out(Length::Fixed(4))))
        }
        Length::Inside { offset, header, .. } => offset + 4 <= structure.unwrap_or(header),
        Length::InsideLong { offset, header, .. } => offset + 8 <= structure.unwrap_or(header),
        Length::Encoded => matches!(arguments, [Fd, Hex, _]),
    }
}

fn has_length(arguments: &[Argument], argument: Argument) -> bool {
    let at = |index: u8| arguments.get(usize::from(index));
    match argument {
        Out(length) | Filled { capacity: length, .. } => is_sound(arguments, length, None),
        Address { length: index }
        | Sent { length: index }
        | FilledVector { count: index }
        | FilledMessages { count: index }
        | SentVector { count: index }
        | SentMessages { count: index } => matches!(at(index), Some(Int | Size)),
        Nested { size, pointers } => {
            let most = if let Length::Fixed(size) = size { size } else { u32::MAX };
            let fits = |&(at, inner)| at + 8 <= most && is_sound(arguments, inner, Some(most));
            is_sound(arguments, size, None) && pointers.iter().all(fits)
        }
        _ => true,
    }
}

#[test]
fn lengths_refer_to_arguments_of_the_right_kind() {
    for entry in entries() {
        let arguments = entry.row.arguments;
        assert!(arguments.len() <= 6, "{}", entry.title());
        for &argument in arguments {
            assert!(has_length(arguments, argument), "{}: {argument:?}", entry.title());
        }
    }
}

#[test]
fn streams_are_in_the_first_argument_and_only_waiting_calls_have_timeouts() {
    for entry in entries() {
        let (row, title) = (entry.row, entry.title());
        if row.blocking == Blocking::OnStream {
            assert!(matches!(row.arguments, [Fd, ..]), "{title}");
        }
        for argument in row.arguments {
            match argument {
                Sent { .. } | SentVector { .. } | SentMessage | SentMessages { .. } => {
                    assert_eq!(row.blocking, Blocking::OnStream, "{title}");
                }
                Timeout | TimeoutMs | Mask | MaskPointer => {
                    assert_eq!(row.blocking, Blocking::Maybe, "{title}");
                }
                Out(_) if row.name.starts_with("futex") => {
                    assert_eq!(row.blocking, Blocking::Never, "{title}");
                }
                _ => {}
            }
        }
    }
}

#[test]
fn deadlines_are_not_relative_timeouts() {
    let relative = |name, arguments| {
        known(name, arguments).arguments.iter().any(|argument| matches!(argument, Timeout))
    };
    assert!(relative("clock_nanosleep", &[0, 0]));
    assert!(!relative("clock_nanosleep", &[0, 1]));
    assert!(relative("futex", &[0, 0x80]));
    assert!(!relative("futex", &[0, 0x189]));
}

#[test]
fn requests_declare_the_size_that_they_encode() {
    const WRITE_NOTHING: [&str; 5] = [
        "FIFREEZE",
        "FITHAW",
        "FS_IOC_SET_ENCRYPTION_POLICY",
        "FS_IOC_SHUTDOWN",
        "FUSE_DEV_IOC_CLONE",
    ];
    const WRITE_MORE: [&str; 3] =
        ["TUNGETIFF", "FS_IOC_GET_ENCRYPTION_POLICY_EX", "FS_IOC_MEASURE_VERITY"];
    let misdeclared = |name: &str| {
        name.ends_with("_PIDNS") || WRITE_NOTHING.contains(&name) || WRITE_MORE.contains(&name)
    };
    let mut checked = 0;
    for entry in entries().iter().filter(|entry| entry.row.name == "ioctl") {
        let [request] = entry.path[..] else { continue };
        if request.selector >> 31 == 0 || misdeclared(request.name) {
            continue;
        }
        let size = match entry.row.arguments.get(2) {
            Some(Out(Length::Encoded)) => continue,
            Some(&(Out(length) | Nested { size: length, .. })) => length,
            _ => panic!("{} has no output", request.name),
        };
        let (Length::Fixed(size)
        | Length::Inside { header: size, .. }
        | Length::InsideLong { header: size, .. }) = size
        else {
            panic!("{} has {size:?}", request.name);
        };
        assert_eq!(u64::from(size), request.selector >> 16 & 0x3fff, "{}", request.name);
        checked += 1;
    }
    assert!(checked > 20);
}
