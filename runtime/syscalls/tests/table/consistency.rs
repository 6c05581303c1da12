//! The rules that the recorder relies on.

use crate::{entries, known, padded};
use retake_syscalls::Argument::{self, *};
use retake_syscalls::{Blocking, Handling, Length, Lookup, Variant, lookup, name, number};
use std::collections::HashSet;

#[test]
fn every_number_of_linux_6_18_has_a_row_with_its_own_name() {
    for call in 0..1024 {
        assert_eq!(name(call).is_some(), matches!(call, 0..=336 | 424..=469), "{call}");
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
    for call in [337, 470, 0x4000_0001, u64::MAX] {
        assert!(matches!(lookup(call, &[0; 6]), Lookup::UnknownCall));
    }
    assert!(matches!(
        lookup(16, &padded(&[0, 0xffff_ffff_8000_1234])),
        Lookup::UnknownVariant { row, selector: 0x8000_1234, errno: libc::ENOTTY }
            if row.name == "ioctl"
    ));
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
            assert!(seen.insert(variant.selector), "{title} {} repeats", variant.name);
            assert!(variant.selector == Variant::OTHER || variant.selector & !mask == 0, "{title}");
            assert_eq!(variant.row.name, entry.row.name);
            // The log keeps only the arguments that a row takes.
            assert!(usize::from(argument) < variant.row.arguments.len(), "{title}");
        }
    }
}

fn has_length(arguments: &[Argument], argument: Argument) -> bool {
    let at = |index: u8| arguments.get(usize::from(index));
    match argument {
        Out(length) | Filled { capacity: length, .. } => match length {
            Length::Fixed(size) => size > 0,
            Length::Counted { argument, .. } | Length::Pages { argument } => {
                matches!(at(argument), Some(Size))
            }
            Length::CountedInt { argument, .. } => matches!(at(argument), Some(Int)),
            Length::Bits { argument } => matches!(at(argument), Some(Int | Size)),
            Length::Behind { argument } => matches!(at(argument), Some(Out(Length::Fixed(4)))),
            Length::Inside { offset, header, .. } => offset + 4 <= header,
        },
        Address { length: index }
        | Sent { length: index }
        | FilledVector { count: index }
        | FilledMessages { count: index }
        | SentVector { count: index }
        | SentMessages { count: index } => matches!(at(index), Some(Int | Size)),
        Nested { size, pointer_at, count_at, .. } => pointer_at + 8 <= size && count_at + 4 <= size,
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
    // These encode an `int`, but write nothing or, for the last, a whole `ifreq`.
    let misdeclared = |name: &str| {
        name.ends_with("_PIDNS") || ["FIFREEZE", "FITHAW", "TUNGETIFF"].contains(&name)
    };
    let mut checked = 0;
    for entry in entries().iter().filter(|entry| entry.row.name == "ioctl") {
        let [request] = entry.path[..] else { continue };
        if request.selector >> 31 == 0 || misdeclared(request.name) {
            continue;
        }
        let Some(&Out(Length::Fixed(size) | Length::Inside { header: size, .. })) =
            entry.row.arguments.get(2)
        else {
            panic!("{} has no output", request.name);
        };
        assert_eq!(u64::from(size), request.selector >> 16 & 0x3fff, "{}", request.name);
        checked += 1;
    }
    assert!(checked > 20);
}
