//! Where a process's history starts, and where it has snapshots.

use retake_debugger::timeline::Place;
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::{Process, SpaceId, Trace};
use serde::Serialize;

#[derive(Serialize)]
pub struct Snapshot {
    pub moment: String,
    /// Since the recording began.
    pub seconds: f64,
}

impl Snapshot {
    fn of(trace: &Trace, keyframe: &Keyframe) -> Self {
        let time = trace.flushed_after(keyframe.stamp).or(trace.last_flushed()).unwrap_or(0);
        let seconds = time.saturating_sub(trace.header().started) as f64 / 1e9;
        Self { moment: Place::of(keyframe).moment.to_string(), seconds }
    }
}

/// Not those in which it is a vfork child.
fn own_spaces(trace: &Trace, process: &Process) -> impl Iterator<Item = SpaceId> {
    let tasks = process.tasks.iter().filter_map(|id| trace.task(*id));
    let is_first = |id, space| trace.space(space).is_some_and(|it| it.first_task == id);
    tasks.filter(move |task| is_first(task.id, task.space)).map(|task| task.space)
}

/// Of the first program that the trace has of it. `None` if that starts with an exec or a fork.
pub fn late_start(trace: &Trace, process: &Process) -> Option<Snapshot> {
    let space = own_spaces(trace, process).find(|it| trace.history(*it).is_some())?;
    Some(Snapshot::of(trace, &trace.history_start(space).ok()??))
}

/// In order. Damaged ones are left for a replay to report.
pub fn snapshots(trace: &Trace, process: &Process) -> Vec<Snapshot> {
    let of_space = |space| {
        let keyframes = trace.keyframes_in(space, *trace.history(space)?).ok()?.flatten();
        let latest_first: Vec<_> = keyframes.map(|it| Snapshot::of(trace, &it.keyframe)).collect();
        Some(latest_first.into_iter().rev())
    };
    own_spaces(trace, process).filter_map(of_space).flatten().collect()
}
