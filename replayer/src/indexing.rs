//! Replays a trace once, and leaves keyframes in it from which later replays can start.

use crate::Error;
use crate::timeline::WORK_OF_RECORD;
use crate::timeline::pass::Pass;
use retake_trace_format::record::Record;
use retake_trace_format::{SpaceId, Trace};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

/// No replay takes longer for a unit of work, in seconds, so a space with little needs none.
const SLOWEST_PACE: f64 = 2e-7;
/// Unless an interval is asked for, keyframes are this far apart, and no closer than so many times
/// what the last one took. A later replay saves nothing by one that is as slow to load.
const INTERVAL: Duration = Duration::from_secs(1);
const LEAST_GAIN: u32 = 4;

/// The work before the space's history and that within it, as [`crate::timeline::Place`] counts it.
fn work_of(trace: &Trace, space: SpaceId) -> Result<(u64, u64), Error> {
    let start = trace.history_start(space)?;
    let threads = start.iter().flat_map(|it| &it.state.threads);
    let mut ticks: HashMap<_, _> = threads.map(|it| (it.task, it.tick)).collect();
    let mut work = 0u64;
    trace.find_record(space, |task, record| {
        let at = match record {
            Record::Event(event) => event.at,
            Record::Release { at, .. } | Record::Waiting { at, .. } => at,
            _ => return None::<()>,
        };
        let run = at.tick.saturating_sub(ticks.insert(task, at.tick).unwrap_or(0));
        work = work.saturating_add(run).saturating_add(WORK_OF_RECORD);
        None
    })?;
    Ok((start.map_or(0, |it| crate::timeline::Place::of(&it).work), work))
}

/// `interval` is in the time that a replay takes. `progress` is told how much work is done, and of
/// how much. Returns how many keyframes it has added; those stay even if it fails later.
pub fn add_keyframes(
    trace: &Trace,
    interval: Option<Duration>,
    interrupt: &Arc<AtomicBool>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<usize, Error> {
    let mut spaces = Vec::new();
    for space in trace.spaces() {
        let (first, work) = work_of(trace, space.id)?;
        if work as f64 * SLOWEST_PACE > interval.unwrap_or(INTERVAL).as_secs_f64() {
            spaces.push((space.id, first, work));
        }
    }
    // Parents first, so that their children can be reached from the new keyframes.
    spaces.sort_unstable();
    let total = spaces.iter().fold(0, |sum: u64, (_, _, work)| sum.saturating_add(*work));
    let (mut done, mut added) = (0u64, 0);
    for (space, first, work) in spaces {
        let mut pass = Pass::open(trace, space, interrupt, |_| false)?;
        let (mut previous, mut since) = (pass.keyframe_behind(), Instant::now());
        let mut gap = interval.unwrap_or(INTERVAL);
        while pass.run_slice(Default::default())? && !pass.is_at_end() {
            progress(done.saturating_add(pass.place().work.saturating_sub(first)), total);
            if pass.keyframe_behind() > previous {
                (previous, since) = (pass.keyframe_behind(), Instant::now());
            }
            let is_new = previous.is_none_or(|it| it.0 < pass.place().records);
            if is_new && since.elapsed() >= gap && !pass.is_dying() {
                let (began, keyframe) = (Instant::now(), pass.keyframe()?);
                previous = Some(pass.store(keyframe, trace.folder(), previous)?.keyframe.id);
                gap = interval.unwrap_or(INTERVAL.max(LEAST_GAIN * began.elapsed()));
                (since, added) = (Instant::now(), added + 1);
            }
        }
        done = done.saturating_add(work);
    }
    Ok(added)
}
