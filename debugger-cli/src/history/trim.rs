//! `replay trim`.

use super::output::NewTrace;
use super::window::Window;
use crate::status::{Failure, Status};
use crate::{interrupts, messages, replay, run, text};
use clap::{Args, ValueHint};
use retake_trace_format::Trace;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    window: Window,
    /// Keep only these processes
    #[arg(short, long = "process", value_name = "PID", value_delimiter = ',')]
    processes: Vec<u32>,
    /// Write the trace to this new folder [default: beside TRACE, with -trimmed added]
    #[arg(short, long, value_name = "TRACE", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
}

fn beside(source: &Path) -> PathBuf {
    let source = source.canonicalize().unwrap_or(source.into());
    let mut name =
        if source.is_file() { source.with_extension("") } else { source }.into_os_string();
    name.push("-trimmed");
    let numbered = (2..).map(|number| retake_recorder::numbered(name.as_ref(), number));
    let mut paths = [PathBuf::from(&name)].into_iter().chain(numbered);
    paths.find(|path| path.symlink_metadata().is_err()).expect("there is no end of numbers")
}

pub fn run(options: &Options) -> Result<(), Failure> {
    if !options.window.is_given() && options.processes.is_empty() {
        let message =
            "say what to keep, with --from, --to or -p; `when` at the prompt prints a moment";
        return Err(Failure::new(Status::Usage, message));
    }
    let trace = run::open(options.trace.as_deref(), &options.processes)?;
    let interrupt = Arc::default();
    interrupts::watch(Arc::clone(&interrupt))?;
    let output = NewTrace::at(options.output.clone().unwrap_or_else(|| beside(trace.path())))?;
    options.window.write(&trace, &options.processes, &output.draft(), &interrupt)?;
    let path = output.finish()?;
    let [new, old] = [&Trace::open(&path)?, &trace].map(|it| text::size(it.sizes().total()));
    messages::note(format_args!(
        "the trimmed trace is in {}, and takes {new} where the whole takes {old}",
        path.display()
    ));
    Ok(())
}
