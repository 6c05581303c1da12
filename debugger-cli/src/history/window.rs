//! `--from` and `--to`. A command that is given them works on a trimmed copy of the trace.

use crate::progress::Progress;
use crate::status::{Failure, Status};
use crate::{pack, run};
use clap::Args;
use retake_replayer::trim::{self, Bound};
use retake_trace_format::Trace;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Window {
    /// Begin at this moment, or this long before the end, as in -30s
    #[arg(long, value_name = "MOMENT", allow_hyphen_values = true, value_parser = parse_from)]
    from: Option<Limit>,
    /// End at this moment, or this long before the end
    #[arg(long, value_name = "MOMENT", allow_hyphen_values = true, value_parser = parse_to)]
    to: Option<Limit>,
}

/// `None` is where the trace itself begins or ends.
#[derive(Clone, Copy, Debug)]
struct Limit(Option<Bound>);

fn parse(text: &str, own_end: &str) -> Result<Limit, String> {
    let bound = match text.trim().strip_prefix('-') {
        None if text.trim() == own_end => return Ok(Limit(None)),
        None => text.parse().map(Bound::Moment).ok(),
        Some(time) => crate::text::parse_duration(time).map(Bound::BeforeEnd).ok(),
    };
    bound.map(|it| Limit(Some(it))).ok_or(format!(
        "give {own_end}, a time before the end such as -30s, or a moment such as 2:1803:401136, as `when` prints it"
    ))
}

fn parse_from(text: &str) -> Result<Limit, String> {
    parse(text, "start")
}

fn parse_to(text: &str) -> Result<Limit, String> {
    parse(text, "end")
}

impl Window {
    pub fn is_given(self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// Writes what `processes` did within it to the new folder `output`. None means all.
    pub fn write(
        self,
        trace: &Trace,
        processes: &[u32],
        output: &Path,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<(), Failure> {
        let [from, to] = [self.from, self.to].map(|limit| limit?.0);
        let (window, mut progress) =
            (trim::Window { from, to, processes: processes.into() }, Progress::new("trimming"));
        let mut tell = |done, total| progress.set(done, total);
        trim::write(trace, &window, output, interrupt, &mut tell)
            .map_err(|it| run::failure(trace, it))
    }

    /// The trace as the command is to see it. It keeps its path, where its moments are found too.
    pub fn apply(self, trace: Trace, processes: &[u32]) -> Result<Trace, Failure> {
        if [self.from, self.to].iter().all(|limit| limit.is_none_or(|it| it.0.is_none())) {
            return Ok(trace);
        }
        let mut lease = pack::cache::draft().map_err(|error| {
            let message = format!("cannot make a folder for that part of the trace: {error}; check $XDG_CACHE_HOME and $TMPDIR");
            Failure::new(Status::Failed, message)
        })?;
        lease.remove_on_death();
        let folder = lease.path().join("part");
        self.write(&trace, processes, &folder, &Arc::default())?;
        Ok(Trace::open(&folder)?.unpacked_from(trace.path(), lease))
    }
}
