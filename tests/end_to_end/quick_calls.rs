//! The quick path for simple system calls, held to the general one, which every audit takes.

use crate::harness::{Build, Run, Sandbox};
use retake_trace_format::Trace;
use retake_trace_format::record::{Effect, EventKind, Record};

/// What the program logs between its two calls of `getppid`, less what depends on the time.
fn marked_records(audit: Option<&str>) -> Vec<String> {
    let sandbox = Sandbox::new();
    let program = sandbox.build("simple_calls.c", Build::Pie);
    let mut command = sandbox.record(&["-o", "trace", &program]);
    let recorded = command
        .env_remove("RETAKE_AUDIT")
        .envs(audit.map(|it| ("RETAKE_AUDIT", it)))
        .run()
        .exits(0);
    sandbox.replay_trace().repeats(&recorded);

    let trace = Trace::open(&sandbox.path("trace")).unwrap();
    let mut schedule = trace.schedule(trace.spaces()[0].id).unwrap();
    let (mut lines, mut marks, mut number) = (Vec::new(), 0, 0);
    while let Some((_, mut run)) = schedule.next_run().unwrap() {
        while !run.is_empty() {
            let record;
            (record, run) = Record::decode(run).unwrap();
            let line = match record {
                Record::Event(event) => {
                    let EventKind::Syscall { call, .. } = event.kind else { continue };
                    number = i64::from(call.number);
                    marks += u32::from(number == libc::SYS_getppid);
                    format!("{:x?}", event.kind)
                }
                Record::Effect(Effect::Write { address, bytes })
                    if matches!(number, libc::SYS_clock_gettime | libc::SYS_gettimeofday) =>
                {
                    format!("{} bytes at {address:x}", bytes.len())
                }
                Record::Effect(effect) => format!("{effect:x?}"),
                _ => continue,
            };
            lines.extend((marks == 1 && number != libc::SYS_getppid).then_some(line));
        }
    }
    lines
}

#[test]
fn both_paths_log_the_same_records() {
    let (quick, general) = (marked_records(None), marked_records(Some("sample")));
    assert!(quick.len() > 3000 && quick.len() == general.len());
    for (quick, general) in quick.iter().zip(&general) {
        assert_eq!(quick, general);
    }
}
