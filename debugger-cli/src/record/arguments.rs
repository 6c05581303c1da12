//! The command line of `record`.

use crate::text;
use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, Parser, ValueEnum, ValueHint};
use clap_complete::Shell;
use glob::Pattern;
use regex::bytes::Regex;
use retake_recorder::{Extent, Threads};
use retake_trace_format::cpu::{Feature, Features};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

const MAX_LABEL: usize = 4096;
const MAX_JOBS: i64 = 256;
const MAX_RUNS: u64 = 1_000_000_000;
const HUNTING: &str = "Hunting";
const LONG_RUNS: &str = "Long runs";

#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// From 0.
    index: u64,
    count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Keep {
    Always,
    Failed,
}

/// Run a program and all its descendants, and write a trace that `replay` re-executes exactly
#[derive(Debug, Parser)]
#[command(
    name = "record",
    version,
    group = clap::ArgGroup::new("hunt"),
    override_usage = "record [OPTIONS] [--] PROGRAM [ARGS]...",
    after_help = "\
Examples:
  record make -j2                    Record a build, then `replay run` it
  record -o crash.trace ./test -v    Choose where the trace goes
  record --wait ./start-daemon       Record descendants that outlive the program
  record --cpu +sha sha256sum data   Show the program one more processor feature
  record --keep-last 1m ./server     Run for hours, and keep the last minute
  record --keep failed --timeout 300 -o 'traces/{exe}-{pid}' ./test
  record --keep failed --only 'test_*' -o traces make check
  record --chaos --until-fail 300 --timeout 10 -o flaky ./test
  record --chaos-from flaky --runs 100 --timeout 10 ./test

Exit status:
  That of the program, or the signal that ended it. Otherwise:
  1    With --runs: some of them failed
  124  It ran out of time
  125  The command line is wrong, the program cannot be recorded, or with --strict, the recorder failed
  126  The program cannot be executed
  127  The program was not found

Traces are stored in $RETAKE_DIR, else $XDG_DATA_HOME/retake, else ~/.local/share/retake."
)]
pub struct Cli {
    /// Write the trace to this new folder; {exe}, {pid} and {env:NAME} are filled in
    #[arg(short, long, value_name = "TRACE", value_hint = ValueHint::DirPath)]
    pub output: Option<PathBuf>,

    /// Put this into the trace's header; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,

    /// Record descendants that outlive the program to their end
    #[arg(long)]
    pub wait: bool,

    /// Widen the processor that the program sees, from x86-64-v3 with AES and PCLMUL
    #[arg(long, value_name = "native|+FEATURE", value_delimiter = ',')]
    pub cpu: Vec<String>,

    /// Let a process's threads run at once, with checks on their memory accesses, or in turns
    #[arg(long, value_name = "MODE", default_value = "auto", value_parser = PossibleValuesParser::new(["auto", "parallel", "serial"]).map(threads))]
    pub threads: Threads,

    /// Check that this machine can record and replay, and say how to mend what cannot
    #[arg(long, conflicts_with = "command")]
    pub doctor: bool,

    /// Print a completion script
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<Shell>,

    /// When to keep the trace [default: always, or failed with either of the next two]
    #[arg(long, value_name = "WHEN", help_heading = "Which runs to keep")]
    pub keep: Option<Keep>,

    /// The statuses that are no failure, such as 0,77 or 0-3 [default: 0]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = statuses, help_heading = "Which runs to keep")]
    pub ok_status: Vec<RangeInclusive<i32>>,

    /// A run has also failed if a line of its output matches; may be repeated
    #[arg(
        long,
        value_name = "REGEX",
        allow_hyphen_values = true,
        help_heading = "Which runs to keep"
    )]
    pub keep_if_output: Vec<Regex>,

    /// Record only the programs that match, each into a trace of its own in the folder -o
    #[arg(
        long,
        value_name = "GLOB",
        conflicts_with = "exec_path",
        help_heading = "Which runs to keep"
    )]
    pub only: Vec<Pattern>,

    /// Record up to N runs, and keep the first that fails or times out
    #[arg(long, value_name = "N", group = "hunt", value_parser = count, help_heading = HUNTING)]
    pub until_fail: Option<u64>,

    /// Record N runs, group their failures, and keep a trace of each group in the folder -o
    #[arg(long, value_name = "N", group = "hunt", value_parser = count, help_heading = HUNTING)]
    pub runs: Option<u64>,

    /// Hold threads, processes and signals back, to bring out rare schedules
    #[arg(long, help_heading = HUNTING)]
    pub chaos: bool,

    /// Do so at the places where this trace's run was held back, even in a new build
    #[arg(long, value_name = "TRACE", value_hint = ValueHint::AnyPath, help_heading = HUNTING)]
    pub chaos_from: Option<PathBuf>,

    /// Record this many runs at once
    #[arg(short, long, value_name = "J", default_value_t = 1, requires = "hunt", help_heading = HUNTING)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_JOBS))]
    pub jobs: u32,

    /// The first run's seed, from which the others count up [default: a random one]
    #[arg(long, value_name = "S", help_heading = HUNTING)]
    pub seed: Option<u64>,

    /// Take only every Nth seed, as machine I of N; I counts from 1
    #[arg(long, value_name = "I/N", value_parser = shard, help_heading = HUNTING)]
    pub shard: Option<Shard>,

    /// Print the result of --runs as JSON
    #[arg(long, requires = "runs", conflicts_with_all = ["until_fail", "only"], help_heading = HUNTING)]
    pub json: bool,

    /// Keep only about this much of the latest history, such as 60s, 10m or 500M, and at least that
    #[arg(long, value_name = "DURATION|SIZE", value_parser = extent, help_heading = LONG_RUNS)]
    #[arg(conflicts_with = "keep_if_output")]
    pub keep_last: Option<Extent>,

    /// Snapshot each process this often [default: never, or four times within --keep-last]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, help_heading = LONG_RUNS)]
    pub snapshot_every: Option<Duration>,

    /// Kill the program after this long, and end with status 124
    #[arg(long, value_name = "SECONDS", value_parser = text::parse_duration, help_heading = "Limits")]
    pub timeout: Option<Duration>,

    /// Let the program run on unrecorded when the trace has this size, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = text::parse_size, help_heading = "Limits")]
    pub max_size: Option<u64>,

    /// Remove the oldest traces beside this one, to keep them all within this size
    #[arg(long, value_name = "SIZE", value_parser = text::parse_size, help_heading = "Limits")]
    pub store_limit: Option<u64>,

    /// End with status 125 if the recording is incomplete
    #[arg(long, help_heading = "Limits")]
    pub strict: bool,

    /// Start the program with only the variables that programs and test runners need
    #[arg(long, help_heading = "Secrets")]
    pub scrub_env: bool,

    /// Keep the variables with such names too; may be repeated
    #[arg(
        long,
        value_name = "GLOB",
        value_delimiter = ',',
        requires = "scrub_env",
        help_heading = "Secrets"
    )]
    pub pass_env: Vec<Pattern>,

    /// The file to run, for a program that has been given another name. `--only` passes it.
    #[arg(long, hide = true)]
    pub exec_path: Option<OsString>,

    /// The program, and its arguments
    #[arg(
        value_name = "PROGRAM",
        required_unless_present_any = ["completions", "doctor"],
        trailing_var_arg = true,
        value_hint = ValueHint::CommandWithArguments
    )]
    pub command: Vec<OsString>,
}

impl Cli {
    /// A random one is short enough to type.
    pub fn first_seed(&self) -> u64 {
        self.seed.unwrap_or_else(|| u64::from(RandomState::new().hash_one(0) as u32))
    }

    /// For the run that follows `earlier` others. Shards share no seed, however long each runs.
    pub fn seed_of_run(&self, first: u64, earlier: u64) -> u64 {
        let Shard { index, count } = self.shard.unwrap_or(Shard { index: 0, count: 1 });
        first.wrapping_add(earlier * count + index)
    }
}

/// The options that were given, apart from `excepted`, as words for another `record`.
pub fn repeated(matches: &ArgMatches, excepted: &[&str]) -> Vec<OsString> {
    let mut words = Vec::new();
    for argument in Cli::command().get_arguments() {
        let id = argument.get_id().as_str();
        let is_given =
            matches.value_source(id) == Some(ValueSource::CommandLine) && !excepted.contains(&id);
        let Some(name) = argument.get_long().filter(|_| is_given) else { continue };
        words.extend(matches.get_raw(id).into_iter().flatten().map(|value| {
            match argument.get_action().takes_values() {
                true => OsString::from_iter([format!("--{name}=").as_ref(), value]),
                false => format!("--{name}").into(),
            }
        }));
    }
    words
}

fn label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        _ if text.len() > MAX_LABEL => Err(format!("a label may have {MAX_LABEL} bytes")),
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("give a key and a value, as in job=linux".into()),
    }
}

fn count(text: &str) -> Result<u64, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RUNS).contains(count));
    count.ok_or(format!("give a number of runs from 1 to {MAX_RUNS}"))
}

fn shard(text: &str) -> Result<Shard, String> {
    let number = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
    match text.split_once('/').map(|(index, count)| (number(index), number(count))) {
        Some((Some(index @ 1..), Some(count))) if index <= count => {
            Ok(Shard { index: index - 1, count })
        }
        _ => Err("give this machine's number, from 1, and how many there are, as in 2/4".into()),
    }
}

fn statuses(text: &str) -> Result<RangeInclusive<i32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse::<u8>(), last.trim().parse::<u8>()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first.into()..=last.into()),
        _ => Err("give statuses from 0 to 255, as in 0,77 or 0-3".into()),
    }
}

/// `10m` is minutes, and `10M` megabytes.
fn extent(text: &str) -> Result<Extent, String> {
    let is_size = text.contains(['k', 'K', 'M', 'g', 'G', 't', 'T', 'b', 'B']);
    let size = text::parse_size(text).ok().filter(|bytes| is_size && *bytes > 0).map(Extent::Bytes);
    let time = text::parse_duration(text).ok().filter(|_| !text.contains('M')).map(Extent::Time);
    size.or(time).ok_or("give a time such as 90s or 10m, or a size such as 500M or 2G".into())
}

fn threads(name: String) -> Threads {
    match name.as_str() {
        "parallel" => Threads::Parallel,
        "serial" => Threads::Serial,
        _ => Threads::Auto,
    }
}

pub fn features(wishes: &[String], host: Features) -> Result<Features> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_is_a_time_or_a_size() {
        let (time, size) =
            (|it| Ok(Extent::Time(Duration::from_secs(it))), |it| Ok(Extent::Bytes(it)));
        assert_eq!(["90", "10m", "2 hours", "1minute"].map(extent), [90, 600, 7200, 60].map(time));
        assert_eq!(
            ["10M", "10mb", "1.5g", "1KiB"].map(extent),
            [10_000_000, 10_000_000, 1_500_000_000, 1024].map(size)
        );
        assert!(["", "0", "0M", "-1s", "soon", "1M 3s"].iter().all(|it| extent(it).is_err()));
    }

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
