//! `replay events`.

mod call;
mod filter;
mod printer;

use crate::replay::{TRACE_HELP, check_ids, check_processes};
use crate::status::Failure;
use crate::{merge, messages, store};
use clap::{Args, ValueHint};
use filter::{Kind, KindParser};
use printer::Printer;
use retake_trace_format::index::Task;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

#[derive(Debug, Args)]
pub struct Options {
    #[arg(help = TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
    /// Only these processes
    #[arg(short, long = "process", value_name = "PID", value_delimiter = ',')]
    processes: Vec<u32>,
    /// Only these threads
    #[arg(short, long = "thread", value_name = "TID", value_delimiter = ',')]
    threads: Vec<u32>,
    /// Only these kinds of event, or the system calls with these names
    /// [default: syscall,signal,instruction,exit]
    #[arg(short, long = "kind", value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = KindParser)]
    kinds: Vec<Kind>,
}

impl Options {
    fn selects(&self, task: &Task) -> bool {
        let allows = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
        allows(&self.processes, task.pid) && allows(&self.threads, task.tid)
    }
}

pub fn print(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let trace = store::open(options.trace.as_deref())?;
    check_processes(&trace, &options.processes)?;
    check_ids("thread", &options.threads, |tid| trace.tasks().iter().any(|task| task.tid == tid))?;
    let selected = trace.tasks().iter().filter(|task| options.selects(task));
    let spaces: BTreeSet<_> = selected.map(|task| task.space).collect();
    merge::merge(&trace, spaces.into_iter(), &mut Printer::new(&trace, options, out))?;
    if !trace.is_finished() {
        out.flush()?;
        messages::note("the trace was cut short, and its events end at its last complete cut");
    }
    Ok(())
}
