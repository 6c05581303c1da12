//! Tells the user where a replay left its recording.

use crate::describe;
use retake_replayer::{Cause, Divergence};
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{Position, TaskId, Trace};

pub fn report(trace: &Trace, divergence: &Divergence) -> String {
    let ids = |task: TaskId| trace.task(task).map_or((0, 0), |task| (task.pid, task.tid));
    let (pid, tid) = ids(divergence.expected.task);
    let expected = divergence.expected.record();
    let mut lines = vec![
        format!("the replay diverged in process {pid}, thread {tid}, at {}", divergence.at),
        format!("expected: {}", with_position(&expected)),
        format!("actual:   {}", actual(trace, divergence.actual, &expected)),
    ];
    if !divergence.before.is_empty() {
        lines.push("the events before:".into());
    }
    let before = divergence.before.iter();
    lines.extend(
        before.map(|it| format!("  thread {}: {}", ids(it.task).1, with_position(&it.record()))),
    );
    let notices = trace.notices().iter().filter(|notice| !notice.is_about_speed());
    let notices = notices.filter(|notice| notice.pid.is_none_or(|other| other == pid));
    lines.extend(
        notices.map(|notice| format!("noted when recording: {}", describe::notice(notice))),
    );
    if trace.is_tied_to_processor() {
        lines.push(format!(
            "some results are particular to the recording's processor, {}",
            trace.header().processor
        ));
    }
    lines.join("\n")
}

fn position_and_digest(record: &Record) -> Option<(Position, u32)> {
    match *record {
        Record::Event(event) => Some((event.at, event.digest)),
        Record::Release { at, digest, .. } | Record::Waiting { at, digest, .. } => {
            Some((at, digest))
        }
        _ => None,
    }
}

fn with_position(record: &Record) -> String {
    let text = describe::record(record);
    position_and_digest(record).map_or_else(|| text.clone(), |(at, _)| format!("{text}, at {at}"))
}

fn actual(trace: &Trace, cause: Cause, expected: &Record) -> String {
    let entering = |call| describe::event(&EventKind::Enter { call });
    match cause {
        Cause::Passed => "the thread ran past that position".into(),
        Cause::Registers { digest, call } => {
            let recorded = position_and_digest(expected).map_or(0, |(_, digest)| digest);
            let registers =
                format!("other registers (digest {digest:#010x}, not {recorded:#010x})");
            match expected {
                Record::Event(event)
                    if matches!(
                        event.kind,
                        EventKind::Syscall { .. } | EventKind::Enter { .. }
                    ) =>
                {
                    format!("{}, with {registers}", entering(call))
                }
                _ => format!("the thread got there with {registers}"),
            }
        }
        Cause::Syscall(call) => entering(call),
        Cause::Instruction => "an instruction whose result the log does not have".into(),
        Cause::Fault { signal, address } => {
            format!("{} for address {address:#x}", describe::signal(signal))
        }
        Cause::Digest(digest) => format!("other contents (digest {digest:#018x})"),
        Cause::Inaccessible => "that memory is not there".into(),
        Cause::KeyframeThread(task) => {
            let tid = trace.task(task).map_or(0, |it| it.tid);
            format!("thread {tid} has another position or other registers than in the snapshot")
        }
        Cause::KeyframeMemory(range) => {
            format!(
                "memory from {:#x} to {:#x} differs from the snapshot",
                range.start,
                range.end()
            )
        }
    }
}
