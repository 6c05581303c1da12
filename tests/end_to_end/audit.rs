//! `RETAKE_AUDIT`, and the rows of the system call table under it.

use crate::harness::{Build, Outcome, Run, Sandbox};
use retake_syscalls::{Argument, Custom, Handling, Row};
use retake_trace_format::Trace;
use retake_trace_format::record::{Call, EventKind, Record};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

const PROGRAMS: [&str; 10] = [
    "../async_io",
    "faults",
    "files",
    "interfaces",
    "ipc",
    "processes",
    "sockets",
    "storage",
    "terminals",
    "waiting",
];

/// Calls with outputs that a kernel may lack, or a container may forbid.
const OPTIONAL: &str = "adjtimex clock_adjtime copy_file_range get_mempolicy move_pages \
    process_vm_readv mq_timedreceive mq_getsetattr ustat getxattr lgetxattr fgetxattr \
    io_setup io_getevents io_pgetevents";
/// Calls from this one on came after Linux 5.0.
const FIRST_RECENT: u64 = 424;

fn audit(sandbox: &Sandbox, setting: &str, command: &[&str]) -> Outcome {
    let _ = fs::remove_dir_all(sandbox.path("trace"));
    sandbox.record(&["-o", "trace"]).args(command).env("RETAKE_AUDIT", setting).run()
}

/// Visits each row that is not refused, with the names of the call and of its variants.
fn each_row(title: &str, row: &'static Row, visit: &mut impl FnMut(String, &'static Row)) {
    match row.handling {
        Handling::Select { variants, .. } => {
            for variant in variants {
                each_row(&format!("{title} {}", variant.name), &variant.row, visit);
            }
        }
        Handling::Refused { .. } => {}
        _ => visit(title.into(), row),
    }
}

fn title_of(call: &Call) -> Option<String> {
    let (_, mut row) = retake_syscalls::calls().find(|(it, _)| *it == u64::from(call.number))?;
    let mut title = row.name.to_string();
    while let Handling::Select { argument, mask, variants, .. } = row.handling {
        let selector = call.arguments[usize::from(argument)] & mask;
        let variant = retake_syscalls::Variant::find(variants, selector)?;
        title += &format!(" {}", variant.name);
        row = &variant.row;
    }
    Some(title)
}

/// The row of a call that did its work. For some, that ends in an error or does not return.
fn exercised_by(kind: EventKind) -> Option<String> {
    let is_exec = |call: &Call| {
        let found = retake_syscalls::lookup(call.number.into(), &call.arguments);
        matches!(found, retake_syscalls::Lookup::Known(row)
            if matches!(row.handling, Handling::Custom(Custom::Exec)))
    };
    match kind {
        EventKind::Exit { group, .. } => Some(if group { "exit_group" } else { "exit" }.into()),
        EventKind::Enter { call } if is_exec(&call) => title_of(&call),
        EventKind::Syscall { call, result } => title_of(&call).filter(|title| {
            let has_waited = result == -i64::from(libc::EINTR)
                || (result == -i64::from(libc::EAGAIN) && title.starts_with("futex"));
            result >= 0 || has_waited
        }),
        _ => None,
    }
}

fn exercised_rows(sandbox: &Sandbox) -> BTreeSet<String> {
    let trace = Trace::open(&sandbox.path("trace")).unwrap();
    let mut titles = BTreeSet::new();
    for space in trace.spaces() {
        let mut schedule = trace.schedule(space.id).unwrap();
        while let Some((_, mut run)) = schedule.next_run().unwrap() {
            while !run.is_empty() {
                let (record, rest) = Record::decode(run).unwrap();
                if let Record::Event(event) = record {
                    titles.extend(exercised_by(event.kind));
                }
                run = rest;
            }
        }
    }
    titles
}

fn has_output(row: &Row) -> bool {
    use Argument::*;
    row.arguments.iter().any(|argument| {
        matches!(argument, Out(_) | Filled { .. } | FilledVector { .. } | Nested { .. })
            || matches!(argument, FilledMessage | FilledMessages { .. } | SentMessages { .. })
    })
}

#[test]
fn rows_declare_all_that_the_kernel_writes() {
    let sandbox = Sandbox::new();
    let mut exercised = BTreeSet::new();
    for name in PROGRAMS {
        let program = sandbox.build(&format!("calls/{name}.c"), Build::Pie);
        sandbox.command(&program).run().exits(0);
        // No call on a file system is redirected, and making them takes a while.
        let threaded = [&program, "threaded"];
        for command in [&threaded[..1], &threaded].iter().take(1 + usize::from(name != "storage")) {
            let recorded = audit(&sandbox, "all", command).exits(0);
            // The tools that make file systems ask what they like.
            assert!(name == "storage" || recorded.messages().is_empty(), "{recorded}");
            sandbox.replay_trace().repeats(&recorded);
            exercised.extend(exercised_rows(&sandbox));
        }
    }

    let (mut rows, mut missed, mut required) = (0, BTreeMap::new(), Vec::new());
    for (number, call) in retake_syscalls::calls() {
        each_row(call.name, call, &mut |title, row| {
            rows += 1;
            if exercised.contains(&title) {
                return;
            }
            let is_optional = number >= FIRST_RECENT || OPTIONAL.split(' ').any(|it| it == title);
            if title == call.name && has_output(row) && !is_optional {
                required.push(title.clone());
            }
            missed.entry(has_output(row)).or_insert_with(Vec::new).push(title);
        });
    }
    for (has_output, titles) in missed {
        let kind = if has_output { "that write memory" } else { "that write nothing" };
        println!(
            "Never exercised, {} of {rows} rows, {kind}: {}\n",
            titles.len(),
            titles.join(", ")
        );
    }
    assert!(required.is_empty(), "no program in testprogs/calls exercises {required:?}");
}

#[test]
fn programs_pass_without_privileges() {
    let sandbox = Sandbox::unprivileged();
    let builder = Sandbox::new();
    for name in ["interfaces", "processes", "storage"] {
        builder.build(&format!("calls/{name}.c"), Build::Pie);
        builder.copy(name, sandbox.path("program").to_str().unwrap());
        let recorded = audit(&sandbox, "all", &["./program"]).exits(0);
        sandbox.replay_trace().repeats(&recorded);
    }
}

#[test]
fn a_row_that_is_a_byte_short_fails_the_audit() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("calls/last_byte.c", Build::Pie);
    for (call, threads) in
        [("uname", None), ("uname", Some("parallel")), ("poll", None), ("poll", Some("serial"))]
    {
        let mut command = vec!["--threads", threads.unwrap_or("auto"), &program, call];
        command.extend(threads);
        let setting = format!("understate:{call}");
        let failed = audit(&sandbox, &setting, &command).exits(125).mentions("the audit failed");
        let address = failed.text().trim().to_string();
        failed.mentions(&format!(": {call}(")).mentions(&format!("the byte at {address}"));
        audit(&sandbox, "all", &command).exits(0);
    }
}

#[test]
fn a_finding_ends_a_hunt_and_its_trace_is_kept() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("calls/last_byte.c", Build::Pie);
    for option in ["--runs", "--until-fail"] {
        let command = [option, "3", "--seed", "7", &program, "uname"];
        audit(&sandbox, "all", &command).exits(0);
        audit(&sandbox, "understate:uname", &command).exits(125).mentions("audit failed in run 1");
        let kept = if option == "--runs" { "trace/last_byte-seed-7" } else { "trace" };
        sandbox.shell(&format!("replay info ./{kept}")).shows(&["uname("]);
    }
}

#[test]
fn a_futex_that_the_kernel_would_write_beside_is_refused() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("calls/numa_futex.c", Build::Pie);
    audit(&sandbox, "all", &[&program]).exits(0);
    for call in ["futex_wake", "futex_wait", "futex_waitv", "futex_requeue"] {
        sandbox.assert_notice(&format!("{call} failed with EINVAL"));
    }
}

#[test]
fn a_setting_that_is_not_known_is_refused() {
    for setting in ["yes", "understate:nothing"] {
        audit(&Sandbox::new(), setting, &["true"]).exits(125).mentions("`all`, `sample`");
    }
}
