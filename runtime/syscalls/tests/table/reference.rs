//! Generates `docs/syscalls.md`.

use crate::{Entry, entries};
use retake_syscalls::{Handling, errno_name};
use std::{env, fs};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/syscalls.md");
const REGENERATE: &str = "RETAKE_UPDATE_DOCS=1 cargo test -p retake-syscalls";

const INTRODUCTION: &str = "\
Retake knows every x86-64 system call of Linux 7.3. It records most of them and refuses the
rest, so that nothing changes a program's memory without reaching the trace. A refused call never
reaches the kernel: the program gets an error, and the recording goes on.
";

const UNKNOWN: &str = "\
A call that is not on this page fails with `ENOSYS`, as on an older kernel, and leaves a notice.
The calls below take a request or command. One that is not listed, here or as refused, leaves a
notice too, and fails with the error in the heading.

Socket options need no list: any that is not refused is recorded, as writing no more than the
length that it is given. A few requests, such as `SIOCETHTOOL`, do not say how much they write. The
kernel gets a copy of a generous size (1 MiB for that one), and fails with `EFAULT` beyond it.
";

const AUDIT: &str = "\
With `RETAKE_AUDIT` in its environment, `record` compares the program's memory before and after
system calls. A byte that changed without reaching the log leaves a notice with the call and the
address. The program runs on, and `record` ends with status 125.

    RETAKE_AUDIT=sample record -o trace python3 -m test test_os

| value | checks |
|---|---|
| `all` | Every call. Each costs a copy and a comparison of all resident, writable, private memory. |
| `sample` | In each process, the first four calls with the same row and options, and ever fewer after those. |
| `understate:CALL` | Every call, with each structure that `CALL` writes declared a byte too short. This tests the audit. |

- A write of the value that was already there cannot be seen.
- If other threads ran while a call waited, only the copies of its buffers and the 256 bytes after
  each are checked.
- Shared mappings, whose reads are logged, and regions over 16 GiB are left out.
- A write by another process, as to a file that is mapped privately, is blamed on the call that it
  coincides with.

The programs in `testprogs/calls/` exercise the rows under the audit, those that need privileges
only as root. This lists the rows that never succeeded on this machine:

    cargo test -p retake --test end_to_end audit::rows -- --nocapture
";

/// Joins words with spaces, in lines of at most 100 columns.
fn paragraph(words: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < 100 => *line += &format!(" {word}"),
            _ => lines.push(word),
        }
    }
    lines.join("\n") + "\n"
}

fn is_refused(handling: Handling) -> bool {
    matches!(handling, Handling::Refused { .. })
}

/// The variants beside a last one that takes all other values.
fn siblings(entries: &[Entry], last: &Entry) -> String {
    let is_beside = |entry: &&Entry| entry.number == last.number && !is_refused(entry.row.handling);
    let variants = entries.iter().filter(is_beside).filter_map(|entry| entry.path.last());
    let names = variants.map(|variant| match variant.is_constant() {
        true => format!("`{}`", variant.name),
        false => variant.selector.to_string(),
    });
    names.collect::<Vec<_>>().join(" or ")
}

fn refusals(entries: &[Entry]) -> String {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for entry in entries {
        let Handling::Refused { errno, reason, notice } = entry.row.handling else { continue };
        let notice = if notice { "yes" } else { "no" };
        let columns = format!("`{}` | {notice} | {reason}", errno_name(errno).unwrap());
        let call = match entry.path.last() {
            Some(variant) if !variant.is_constant() => {
                format!("`{}` except with {}", entry.row.name, siblings(entries, entry))
            }
            Some(variant) => format!("`{}({})`", entry.row.name, variant.name),
            None => format!("`{}`", entry.row.name),
        };
        match groups.iter_mut().find(|(known, _)| *known == columns) {
            Some((_, calls)) => calls.push(call),
            None => groups.push((columns, vec![call])),
        }
    }
    groups.sort_by_key(|(columns, _)| columns.contains("| no |"));
    let rows =
        groups.iter().map(|(columns, calls)| format!("| {} | {columns} |\n", calls.join(", ")));
    format!("| call | error | notice | why |\n|---|---|---|---|\n{}", rows.collect::<String>())
}

fn requests(entries: &[Entry]) -> String {
    let mut text = String::new();
    for entry in entries {
        let Handling::Select { variants, otherwise, .. } = entry.row.handling else { continue };
        if variants.iter().all(|variant| variant.is_constant()) {
            let recorded = variants.iter().filter(|variant| !is_refused(variant.row.handling));
            let mut names: Vec<_> = recorded.map(|variant| format!("`{}`", variant.name)).collect();
            names.sort();
            names.dedup();
            let error = errno_name(otherwise).unwrap();
            text += &format!("\n### {} (`{error}`)\n\n{}", entry.title(), paragraph(names));
        }
    }
    text
}

fn page() -> String {
    let entries = entries();
    let mut recorded: Vec<_> = entries
        .iter()
        .filter(|entry| entry.path.is_empty() && !is_refused(entry.row.handling))
        .map(|entry| format!("`{}`", entry.row.name))
        .collect();
    recorded.sort();
    format!(
        "# System calls\n\n{INTRODUCTION}\n\
         This page is generated from the table in `runtime/syscalls/src/table/`:\n\n    \
         {REGENERATE}\n\n\
         ## Refused calls\n\n\
         A notice says that the program may have acted differently than it does natively.\n\
         `replay info` lists a trace's notices.\n\n{}\n\
         A futex with `FUTEX2_NUMA` gets `EINVAL` and a notice, as the kernel would write beside it.\n\
         `rseq` gives a notice unless it is the call that glibc makes as every program starts.\n\n\
         ## Unknown calls and requests\n\n{UNKNOWN}{}\n\
         ## Recorded calls\n\n{}\n\
         ## Checking the table\n\n{AUDIT}",
        refusals(&entries),
        requests(&entries),
        paragraph(recorded),
    )
}

#[test]
fn the_page_is_current() {
    let page = page();
    if env::var_os("RETAKE_UPDATE_DOCS").is_some() {
        fs::write(PATH, &page).unwrap();
    }
    let current = fs::read_to_string(PATH).is_ok_and(|stored| stored == page);
    assert!(current, "docs/syscalls.md is stale; run `{REGENERATE}`");
}
