//! Replays a trace: one confined process for each address space, fed that space's records.
//!
//! Spaces need nothing from each other, apart from a forked one's start, so they replay side by
//! side. Only their output is put back in order.

mod bundles;
mod connection;
mod divergence;
mod feed;
mod group;
pub mod indexing;
mod order;
mod plan;
mod process;
mod restoring;
pub mod timeline;
pub mod trim;
mod worker;

use retake_trace_format::cpu::{Feature, Features};
use retake_trace_format::record::Stream;
use retake_trace_format::{SpaceId, Trace, TraceError};
use std::io;

pub use divergence::{Divergence, LoggedRecord};
pub use retake_replay_runtime::protocol::{Cause, Injection, Target};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The recorded ids of the processes to replay. None means all.
    pub processes: Vec<u32>,
    pub injection: Option<(SpaceId, Injection)>,
    /// Where recordings keep their translations. Give it only for a trace that has been verified.
    pub cache: Option<std::path::PathBuf>,
}

/// Takes what a replay produces, from one thread at a time.
pub trait Observer: Send {
    /// What the program wrote, in the recorded order.
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// The share of the recording that is done, in bytes of log.
    fn progress(&mut self, _done: u64, _total: u64) {}

    /// `space` has replayed to its end, where the real process `pid` now stands.
    fn finished(&mut self, _space: SpaceId, _pid: i32) {}
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the replay diverged from the recording")]
    Diverged(Box<Divergence>),
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error("this machine cannot replay the trace: {0}")]
    Unsupported(String),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("the recording has no moment {0}; `when` prints those that it has")]
    NoMoment(timeline::Moment),
    #[error(
        "moment {moment} lies before the start of the history, which is at {start}; the trace has nothing earlier"
    )]
    BeforeHistory { moment: timeline::Moment, start: timeline::Moment },
    #[error(
        "all that process {0} did there lies before the start of the history; `replay info` lists the processes that the trace has"
    )]
    NoHistory(u32),
    #[error("{0}")]
    EmptyWindow(&'static str),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Failed(String),
}

/// Refuses a trace that needs what this processor lacks.
pub fn check_processor(trace: &Trace) -> Result<(), Error> {
    let own = Features::of(Feature::Xsave).union(Features::of(Feature::Sahf));
    let missing = trace.needed_features().union(own).without(Features::host());
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::Unsupported(format!(
        "its processor lacks {missing}; replay it on one like {}",
        trace.header().processor
    )))
}

/// Of several failures, returns the earliest in the recording. All output before it is delivered.
pub fn replay(trace: &Trace, options: &Options, observer: &mut dyn Observer) -> Result<(), Error> {
    check_processor(trace)?;
    let plan = plan::Plan::new(trace, &options.processes)?;
    let launcher = process::Launcher::new()?;
    let order = order::Order::new(&plan, observer);
    let bundles = options.cache.as_deref().and_then(bundles::Bundles::open);
    let shared = worker::Shared { trace, options, bundles, plan: &plan, order: &order };
    // A replay process dies with the thread that started it, so this one starts them all, and
    // outlives them.
    std::thread::scope(|scope| {
        for &(stamp, leg) in &plan.roots {
            if !order.admit_root(stamp, leg) {
                break;
            }
            match launcher.launch() {
                Ok(process) => shared.start(scope, leg, process),
                Err(error) => order.end(leg, Err(error)),
            }
        }
    });
    order.conclude()
}
