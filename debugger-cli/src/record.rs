//! The `record` command.

use crate::{describe, messages, store, text};
use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, ValueHint};
use clap_complete::Shell;
use retake_recorder::{Error, Options, Outcome, Status, Threads};
use retake_trace_format::cpu::{Feature, Features};
use std::collections::HashSet;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The statuses of `env`.
const FAILED: i32 = 125;
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// `replay info` lists the rest.
const MAX_PRINTED_NOTICES: usize = 10;

/// Run a program and all its descendants, and write a trace that `replay` re-executes exactly
#[derive(Debug, Parser)]
#[command(
    name = "record",
    version,
    override_usage = "record [OPTIONS] [--] PROGRAM [ARGS]...",
    after_help = "\
Examples:
  record make -j2                    Record a build, then `replay run` it
  record -o crash.trace ./test -v    Choose where the trace goes
  record --wait ./start-daemon       Record descendants that outlive the program
  record --cpu +sha sha256sum data   Show the program one more processor feature

Exit status:
  That of the program, or the signal that ended it. Otherwise:
  125  The recorder failed
  126  The program cannot be executed
  127  The program was not found

Traces are stored in $RETAKE_DIR, else $XDG_DATA_HOME/retake, else ~/.local/share/retake."
)]
struct Cli {
    /// Write the trace to this new folder
    #[arg(short, long, value_name = "TRACE", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,

    /// Record descendants that outlive the program to their end
    #[arg(long)]
    wait: bool,

    /// Widen the processor that the program sees, from x86-64-v3 with AES and PCLMUL
    #[arg(long, value_name = "native|+FEATURE", value_delimiter = ',')]
    cpu: Vec<String>,

    /// Let a process's threads run at once, with checks on their memory accesses, or in turns
    #[arg(long, value_name = "MODE", default_value = "auto", value_parser = PossibleValuesParser::new(["auto", "parallel", "serial"]).map(threads))]
    threads: Threads,

    /// Print a completion script
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<Shell>,

    /// The program, and its arguments
    #[arg(
        value_name = "PROGRAM",
        required_unless_present = "completions",
        trailing_var_arg = true,
        value_hint = ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,
}

pub fn main<'a>(arguments: impl Iterator<Item = &'a OsStr>) -> i32 {
    hold_closed_streams();
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { FAILED } else { 0 };
        }
    };
    if let Some(shell) = cli.completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "record", &mut script);
        let written = io::stdout().write_all(&script).and_then(|()| io::stdout().flush());
        return if written.is_ok() { 0 } else { FAILED };
    }
    let program = text::escaped(cli.command[0].as_bytes());
    let recorded = options(&cli)
        .map_err(Error::from)
        .and_then(|it| Ok((retake_recorder::record(&it)?, it.trace)));
    match recorded {
        Ok((outcome, trace)) => conclude(outcome, cli.output.is_none().then_some(trace)),
        Err(Error::Exec(error)) if error.kind() == io::ErrorKind::NotFound => {
            messages::error(format_args!(
                "cannot run {program}: it, or its interpreter, was not found; check the name and PATH"
            ));
            NOT_FOUND
        }
        Err(Error::Exec(error)) => {
            messages::error(format_args!(
                "cannot run {program}: {error}; check that it is an executable file"
            ));
            CANNOT_EXECUTE
        }
        Err(Error::Recorder(error)) => {
            messages::error(error);
            FAILED
        }
    }
}

/// Keeps our own files off descriptors 0 to 2, while the program still finds them closed.
fn hold_closed_streams() {
    for fd in 0..3 {
        // SAFETY: the first call only asks, and the second takes the lowest free descriptor.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

fn options(cli: &Cli) -> Result<Options> {
    let features = features(&cli.cpu, Features::host())?;
    let trace = cli.output.clone().map_or_else(|| store::fresh_path(&cli.command[0]), Ok)?;
    Ok(Options {
        command: cli
            .command
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect::<Result<_, _>>()?,
        trace: std::path::absolute(&trace)
            .with_context(|| format!("cannot use {trace:?} for the trace"))?,
        cache: store::cache_folder(),
        features,
        wait: cli.wait,
        threads: cli.threads,
    })
}

fn threads(name: String) -> Threads {
    match name.as_str() {
        "parallel" => Threads::Parallel,
        "serial" => Threads::Serial,
        _ => Threads::Auto,
    }
}

fn features(wishes: &[String], host: Features) -> Result<Features> {
    let mut features = Features::DEFAULT.intersection(host);
    for wish in wishes {
        let wanted = match wish.strip_prefix('+').map(Feature::from_name) {
            None if wish == "native" => host,
            None => bail!("--cpu takes `native` or `+FEATURE`, not `{wish}`"),
            Some(None) => bail!(
                "--cpu {wish}: no such feature; choose from {}",
                Features::ALL.without(Features::DEFAULT)
            ),
            // Programs test for the foundation before any of its extensions.
            Some(Some(feature)) if Features::AVX512.contains(feature) => {
                Features::of(feature).union(Features::of(Feature::Avx512f))
            }
            Some(Some(feature)) => Features::of(feature),
        };
        if !wanted.without(host).is_empty() {
            bail!("--cpu {wish}: this processor lacks {}; leave it out", wanted.without(host));
        }
        features = features.union(wanted);
    }
    Ok(features)
}

/// `stored` is the trace, if the user did not choose where it went.
fn conclude(outcome: Outcome, stored: Option<PathBuf>) -> i32 {
    let mut seen = HashSet::new();
    let mut notices = outcome.notices.iter().filter(|notice| seen.insert(&notice.message));
    for notice in notices.by_ref().take(MAX_PRINTED_NOTICES) {
        messages::warning(describe::notice(notice));
    }
    if let more @ 1.. = notices.count() {
        messages::note(format_args!("`replay info` lists {more} more notices"));
    }
    if let Some(trace) = stored {
        messages::note(format_args!("the trace is in {}", trace.display()));
    }
    match (outcome.failure, outcome.status) {
        (Some(failure), _) => {
            messages::error(failure.context("the recording is incomplete"));
            FAILED
        }
        (None, Status::Exited(status)) => status,
        (None, Status::Signalled { signal, .. }) => die_by(signal),
    }
}

/// Returns only in the first process of a namespace, which its own signals cannot kill.
fn die_by(signal: i32) -> i32 {
    let (only, default_action) = (1u64 << (signal - 1), [0u64; 4]);
    // SAFETY: these only read their arguments. They go round the C library, which keeps some
    // signals for itself. A core file of ours would replace the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::syscall(libc::SYS_rt_sigaction, i64::from(signal), &default_action, 0u64, 8u64);
        libc::syscall(libc::SYS_rt_sigprocmask, i64::from(libc::SIG_UNBLOCK), &only, 0u64, 8u64);
        libc::kill(libc::getpid(), signal);
    }
    128 + signal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_processor_is_widened_only_by_what_it_has() {
        let host = Features::DEFAULT.union(Features::of(Feature::Sha));
        let choose = |wish: &str| features(&[wish.into()], host).map_err(|error| error.to_string());
        assert_eq!(features(&[], host).unwrap(), Features::DEFAULT);
        assert_eq!((choose("native"), choose("+sha")), (Ok(host), Ok(host)));
        assert!(choose("+avx512vl").unwrap_err().contains("lacks avx512f, avx512vl"));
        assert!(choose("+warp").unwrap_err().contains("no such feature"));
        assert!(choose("sha").unwrap_err().contains("+FEATURE"));
    }
}
