//! Generates `docs/syscalls.md`.

use crate::{Entry, entries};
use retake_syscalls::{Handling, errno_name};
use std::{env, fs};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/syscalls.md");
const REGENERATE: &str = "RETAKE_UPDATE_DOCS=1 cargo test -p retake-syscalls";

const INTRODUCTION: &str = "\
Retake knows every x86-64 system call of Linux 6.18. It records most of them and refuses the
rest, so that nothing changes a program's memory without reaching the trace. A refused call never
reaches the kernel: the program gets an error, and the recording goes on.
";

const UNKNOWN: &str = "\
A call that is not on this page fails with `ENOSYS`, as on an older kernel, and leaves a notice.
The calls below take a request or command. One that is not listed, here or as refused, leaves a
notice too, and fails with the error in the heading.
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

fn refusals(entries: &[Entry]) -> String {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for entry in entries {
        let Handling::Refused { errno, reason, notice } = entry.row.handling else { continue };
        let notice = if notice { "yes" } else { "no" };
        let columns = format!("`{}` | {notice} | {reason}", errno_name(errno).unwrap());
        let call = match entry.path.last() {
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
         ## Unknown calls and requests\n\n{UNKNOWN}{}\n\
         ## Recorded calls\n\n{}",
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
