//! The `record` command.

mod arguments;
mod audit;
mod chaos;
mod doctor;
mod environment;
mod hunt;
mod naming;
mod only;
mod store_limit;
mod verdict;

use crate::{describe, messages, store, text};
use arguments::Cli;
use chaos::Chaos;
use clap::{CommandFactory, FromArgMatches};
use retake_recorder::chaos::{Findings, Plan};
use retake_recorder::{Command, Error, History, Options, Outcome, Status, Threads};
use retake_trace_format::cpu::Features;
use retake_trace_format::index::Notice;
use std::collections::HashSet;
use std::ffi::{CString, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The statuses of `timeout`.
const TIMED_OUT: i32 = 124;
const FAILED: i32 = 125;
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// `replay info` lists the rest.
const MAX_PRINTED_NOTICES: usize = 10;

pub fn main<'a>(arguments: impl Iterator<Item = &'a OsStr>) -> i32 {
    hold_closed_streams();
    let parsed = Cli::command().try_get_matches_from(arguments);
    let (cli, matches) = match parsed.and_then(|it| Ok((Cli::from_arg_matches(&it)?, it))) {
        Ok(parsed) => parsed,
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
    if cli.doctor {
        return doctor::examine(&cli);
    }
    let ended = match cli.until_fail.or(cli.runs) {
        _ if !cli.only.is_empty() => only::run(&cli, &matches),
        Some(runs) => hunt::hunt(&cli, runs).map_err(Error::Refused),
        None => record(&cli),
    };
    match ended {
        Ok(Status::Exited(status)) => status,
        Ok(Status::Signalled { signal, .. }) => die_by(signal),
        Err(error) => {
            let (status, message) = complaint(&cli, error);
            messages::error(message);
            status
        }
    }
}

/// The status and the words for a command that did not run.
fn complaint(cli: &Cli, error: Error) -> (i32, String) {
    let program = text::escaped(cli.command[0].as_bytes());
    match error {
        Error::Exec(error) if error.kind() == io::ErrorKind::NotFound => (
            NOT_FOUND,
            format!(
                "cannot run {program}: it, or its interpreter, was not found; check the name and PATH"
            ),
        ),
        Error::Exec(error) => (
            CANNOT_EXECUTE,
            format!("cannot run {program}: {error}; check that it is an executable file"),
        ),
        Error::Refused(error) | Error::Recorder(error) => (FAILED, format!("{error:#}")),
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

/// With the variables whose names pass `is_kept`.
fn command(cli: &Cli, is_kept: impl Fn(&str) -> bool) -> Command {
    let word = |word: &OsStr| CString::new(word.as_bytes()).expect("it came as a C string");
    Command {
        program: word(cli.exec_path.as_ref().unwrap_or(&cli.command[0])),
        arguments: cli.command.iter().map(|it| word(it)).collect(),
        environment: environment::variables(is_kept),
    }
}

fn options(cli: &Cli, trace: PathBuf, seed: u64, chaos: Option<Plan>) -> anyhow::Result<Options> {
    // In turns, a schedule follows from its seed, and no interleaving is lost.
    let takes_turns = chaos.is_some() && cli.threads == Threads::Auto;
    let threads = if takes_turns { Threads::Serial } else { cli.threads };
    Ok(Options {
        command: command(cli, |name| !cli.scrub_env || environment::is_passed(name, &cli.pass_env)),
        trace,
        may_be_numbered: naming::is_chosen_by_us(cli),
        cache: store::cache_folder(),
        features: arguments::features(&cli.cpu, Features::host())?,
        wait: cli.wait,
        threads,
        labels: naming::labels(cli),
        timeout: cli.timeout,
        max_size: cli.max_size.into_iter().chain(cli.store_limit).min(),
        history: History { keyframe_every: cli.snapshot_every, keep_last: cli.keep_last },
        stores_output: !cli.keep_if_output.is_empty(),
        is_strict: cli.strict,
        audit: audit::requested()?,
        seed,
        chaos,
        warn: |text| messages::warning(text),
    })
}

/// Records one run, and returns how `record` is to end.
fn record(cli: &Cli) -> Result<Status, Error> {
    let trace = naming::path_of_trace(cli).map_err(Error::Refused)?;
    let _new_folders = trace.parent().map(naming::NewFolders::up_to);
    let seed = cli.seed_of_run(cli.first_seed(), 0);
    let mut chaos = Chaos::new(cli).map_err(Error::Refused)?;
    let plan = chaos.as_mut().map(|chaos| chaos.plan(seed));
    let options = options(cli, trace.clone(), seed, plan).map_err(Error::Refused)?;
    let started = Instant::now();
    retake_recorder::record(&options).map(|outcome| {
        let following = chaos.and_then(|chaos| chaos.following);
        if let (Some(mut following), Some(plan), Some(findings)) =
            (following, &options.chaos, &outcome.findings)
        {
            following.learn(plan, findings, false);
            following.tell();
        }
        conclude(cli, outcome, options.chaos.as_ref(), started.elapsed())
    })
}

fn print_notices<'n>(notices: impl Iterator<Item = &'n Notice>, is_kept: bool) {
    let mut seen = HashSet::new();
    let mut notices = notices.filter(|notice| seen.insert(&notice.message));
    for notice in notices.by_ref().take(MAX_PRINTED_NOTICES) {
        messages::warning(describe::notice(notice));
    }
    match notices.count() {
        0 => {}
        more if is_kept => messages::note(format_args!("`replay info` lists {more} more notices")),
        more => messages::note(format_args!(
            "there were {more} more notices; `--keep always` keeps them"
        )),
    }
}

fn attach_chaos(trace: &Path, plan: Option<&Plan>, findings: Option<&Findings>) {
    if let Some(Err(error)) =
        plan.zip(findings).map(|(plan, found)| chaos::attach(trace, plan, found))
    {
        messages::warning(
            error.context("the trace lacks its perturbations, so --chaos-from cannot use it"),
        );
    }
}

fn conclude(cli: &Cli, outcome: Outcome, plan: Option<&Plan>, took: Duration) -> Status {
    let finding = outcome.notices.iter().find(|notice| audit::is_finding(notice));
    let is_fatal =
        outcome.has_lost_process || (cli.strict && outcome.failure.is_some()) || finding.is_some();
    let kept =
        outcome.trace.as_ref().filter(|trace| is_fatal || verdict::keeps(cli, &outcome, trace));
    if let (Some(trace), None) = (&outcome.trace, kept)
        && let Err(error) = std::fs::remove_dir_all(trace)
        && error.kind() != io::ErrorKind::NotFound
    {
        messages::warning(format_args!("cannot remove {}: {error}", trace.display()));
    }
    let (is_kept, has_trace) = (kept.is_some(), outcome.trace.is_some());
    print_notices(
        outcome.notices.iter().filter(|it| verdict::is_worth_printing(it, is_kept, took)),
        is_kept,
    );
    if let Some(trace) = kept {
        attach_chaos(trace, plan, outcome.findings.as_ref());
        if !cli.scrub_env {
            environment::warn_of_secrets();
        }
        if naming::is_chosen_by_us(cli) || verdict::keeps_only_failures(cli) {
            messages::note(format_args!("the trace is in {}", trace.display()));
        }
        cli.store_limit.into_iter().for_each(|limit| store_limit::enforce(trace, limit));
    }
    if let Some(finding) = finding {
        messages::error(format_args!("the audit failed: {}", describe::notice(finding)));
    }
    if let Some(failure) = outcome.failure {
        let say = if is_fatal { messages::error } else { messages::warning };
        say(failure.context(if has_trace {
            "the recording is incomplete"
        } else {
            "the program ran unrecorded"
        }));
    }
    match outcome.status {
        _ if is_fatal => Status::Exited(FAILED),
        _ if outcome.has_timed_out => Status::Exited(TIMED_OUT),
        status => status,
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
