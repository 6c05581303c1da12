//! `replay run`.

use crate::progress::Progress;
use crate::status::Failure;
use crate::{RunOptions, store};
use retake_trace_format::Trace;
use std::process::ExitCode;

pub fn run(options: &RunOptions) -> ExitCode {
    open_verified(options).map_or_else(Failure::report, |_| ExitCode::SUCCESS)
}

fn open_verified(options: &RunOptions) -> Result<Trace, Failure> {
    let trace = store::open(options.trace.as_deref())?;
    let mut progress = Progress::new("checking the trace");
    trace.verify(&mut |done, total| progress.set(done, total))?;
    Ok(trace)
}
