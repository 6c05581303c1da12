//! `replay index`.

use crate::progress::Progress;
use crate::status::{Failure, Status};
use crate::{interrupts, messages, replay, run, text};
use clap::{Args, ValueHint};
use retake_replayer::indexing;
use retake_trace_format::TraceWriter;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Args)]
pub struct Options {
    /// Store one each time that the replay has run this long [default: 1s, more for a large process]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    every: Option<Duration>,
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let trace = run::open(options.trace.as_deref(), &[])?;
    let (path, refuse) =
        (trace.path().display(), |message| Err(Failure::new(Status::Usage, message)));
    if trace.path() != trace.folder() {
        return refuse(format!(
            "{path} is packed, and cannot be added to; `replay trim --from start` gives a folder to index"
        ));
    } else if TraceWriter::is_writing(trace.folder()) {
        return refuse(format!(
            "{path} is still being recorded; `replay save` gives a copy to index"
        ));
    }
    let (interrupt, size_before) = (Arc::default(), trace.sizes().keyframes);
    interrupts::watch(Arc::clone(&interrupt))?;
    let mut progress = Progress::new("indexing");
    let mut tell = |done, total| progress.set(done, total);
    let added = indexing::add_keyframes(&trace, options.every, &interrupt, &mut tell);
    drop(progress);
    let size = text::size(trace.sizes().keyframes.saturating_sub(size_before));
    match added.map_err(|error| run::failure(&trace, error))? {
        0 => messages::note(format_args!("every moment of {path} is quick to reach already")),
        1 => messages::note(format_args!("added a snapshot of {size} to {path}")),
        count => {
            messages::note(format_args!("added {count} snapshots, of {size} in all, to {path}"))
        }
    }
    Ok(())
}
