//! The command line of `replay`.

use crate::status::{Failure, Status};
use crate::{
    events, explain, gdb, history, info, list, order, pack, prompt, races, remove, report, run,
    store, text, why,
};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use retake_trace_format::Trace;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub(crate) const TRACE_HELP: &str =
    "A trace's path, or the name of a stored trace [default: the latest]";

/// Debug, replay and inspect the traces that `record` makes
///
/// With no command, this opens the debugger, which steps forwards and backwards.
#[derive(Debug, Parser)]
#[command(
    name = "replay",
    version,
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  replay                        Debug the latest trace
  replay --at failure --tui     Start where it failed, in the full-screen view
  replay --batch --at failure -ex bt crash.trace
  replay explain                Find the lines at fault in the latest trace
  replay run                    Replay the latest trace
  replay info crash.trace       Show what a trace holds
  replay events --kind openat   List the files that the program opened
  replay ls                     List the stored traces

Exit status:
  0  Success: a replay was exact, whatever the program's own status was
  1  Another failure, such as a command of --batch, or output that cannot be written
  2  The command line is wrong
  3  The replay diverged from the recording
  4  The trace is damaged, missing or from a later version
  5  This machine cannot replay the trace

Traces are stored in $RETAKE_DIR, else $XDG_DATA_HOME/retake, else ~/.local/share/retake."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    debugger: prompt::Options,
    /// The age or SSH key that decrypts packed traces [default: $RETAKE_IDENTITY]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    identity: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Re-execute a recording, and regenerate its standard output and error
    #[command(after_help = "\
Examples:
  replay run                        Replay the latest trace
  replay run crash.trace -p 4242    Replay one process of a trace
  replay run --from -10s            Replay the last ten seconds")]
    Run(RunOptions),

    /// Debug a recording in gdb, forwards and backwards
    #[command(after_help = "\
Examples:
  replay gdb                                   Debug the process that failed in the latest trace
  replay gdb crash.trace --at end -- -ex bt    Start where it died, and pass options to gdb")]
    Gdb(gdb::launch::Options),

    /// Serve gdb's remote protocol to a client of your choice
    #[command(after_help = "\
Examples:
  gdb -ex 'target remote | replay serve --stdio crash.trace'
  replay serve --port 1234 crash.trace")]
    Serve(gdb::ServeOptions),

    /// Show the command, how it ended, its processes and threads, sizes and notices
    #[command(after_help = "\
Examples:
  replay info
  replay info --json crash.trace | jq '.processes[].pid'
  replay info --inputs crash.trace    See what sharing it would give away")]
    Info {
        /// List the environment variables, files and peers whose data the trace holds
        #[arg(long)]
        inputs: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[arg(help = TRACE_HELP, value_hint = ValueHint::AnyPath)]
        trace: Option<PathBuf>,
    },

    /// Find the cause of a crash, a failed check or a hang, and name the lines at fault
    #[command(after_help = "\
Examples:
  replay explain                  Why the latest trace failed
  replay explain --json crash.trace | jq -r '.sections[].claims[].location'")]
    Explain(explain::Options),

    /// Follow a value, or the symptom of a failure, back to the lines that made it
    #[command(after_help = "\
Examples:
  replay why                                   What led to the latest trace's failure
  replay why -e 'node->next' crash.trace       Where a value at the failure came from
  replay why --at 2:1803:401136 -e total --json")]
    Why(why::Options),

    /// Say what failed or hung, with backtraces and the last output, for a CI log
    #[command(after_help = "\
Examples:
  replay report                    What went wrong in the latest trace
  replay report --github traces    Every trace in a folder, with annotations and a job summary
  replay report --json traces | jq -r '.[].headline'")]
    Report(report::Options),

    /// List the data races: conflicting accesses that the program's synchronisation leaves unordered
    #[command(after_help = "\
Examples:
  replay races                    The races of the latest trace, in every process with threads
  replay races --json crash.trace | jq -r '.races[].accesses[].location'")]
    Races(races::Options),

    /// List system calls, signals and other events, as `strace -f` would
    #[command(after_help = "\
Examples:
  replay events -p 4242                 Everything that one process did
  replay events --kind openat,execve    Two system calls, in all processes
  replay events --kind signal,exit      Who was signalled, and how each ended
  replay events | grep unfinished       The calls that never returned")]
    Events(events::Options),

    /// List or draw the edges that order the threads of each process
    #[command(after_help = "\
Examples:
  replay order --limit 20                        The first edges, with their stamps
  replay order --sync                            Who took which lock when, and at which line
  replay order --from 310 --to 320 --dot | dot -Tsvg > order.svg")]
    Order(order::Options),

    /// Write a trace as one compressed file, with its debug files; every command opens that
    #[command(after_help = "\
Examples:
  replay pack crash.trace --sources                   Write crash.trace.retake
  replay pack traces/ -o upload --encrypt-to age1...  Pack each trace in a folder")]
    Pack(pack::Options),

    /// Copy out what a recording that is still running has kept, and leave it running
    #[command(after_help = "\
Examples:
  replay save \"$(pidof redis-server)\" -o slow.trace")]
    Save(history::save::Options),

    /// Replay once and store snapshots in the trace, from which every later command can start
    #[command(after_help = "\
Examples:
  replay index long.trace
  replay index --every 10s long.trace    Fewer of them, for a smaller trace")]
    Index(history::index::Options),

    /// Write a part of a trace as a smaller one, in which moments keep their names
    #[command(after_help = "\
Examples:
  replay trim --from 2:1803:401136 crash.trace -o short.trace
  replay trim --from -5s -p 4242 crash.trace    The last five seconds of one process")]
    Trim(history::trim::Options),

    /// List traces, oldest first
    #[command(after_help = "\
Examples:
  replay ls
  replay ls --json ci-artifacts")]
    Ls {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
        /// A folder of traces [default: the store]
        #[arg(value_hint = ValueHint::AnyPath)]
        folder: Option<PathBuf>,
    },

    /// Remove traces, and nothing that is not one
    #[command(after_help = "\
Examples:
  replay rm crash.trace make-20260301-093000-k3f9x2
  replay rm --all")]
    Rm {
        /// Remove every stored trace
        #[arg(long, conflicts_with = "traces")]
        all: bool,
        /// A trace's path, or the name of a stored trace
        #[arg(value_name = "TRACE", required_unless_present = "all")]
        #[arg(value_hint = ValueHint::AnyPath)]
        traces: Vec<PathBuf>,
    },

    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  source <(replay completions bash)
  replay completions fish > ~/.config/fish/completions/replay.fish")]
    Completions { shell: Shell },
}

#[derive(Clone, Debug, Default, Args)]
pub struct RunOptions {
    #[arg(help = TRACE_HELP, value_hint = ValueHint::AnyPath)]
    pub trace: Option<PathBuf>,
    /// Replay only these processes
    #[arg(short, long = "process", value_name = "PID", value_delimiter = ',')]
    pub processes: Vec<u32>,
    #[command(flatten)]
    pub window: history::window::Window,
}

pub fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    put_command_before_identity(&mut arguments);
    if let Some(command) = Cli::command().find_subcommand("gdb")
        && arguments.get(1).is_some_and(|name| name == "gdb")
    {
        gdb::launch::separate_arguments(command, &mut arguments);
    }
    prompt::accept_gdb_spelling(&mut arguments);
    let matches = Cli::command().get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Some(file) = cli.identity {
        pack::keys::choose_identity(file);
    }
    let Some(command) = cli.command else {
        let outcome = refuse_mistyped_command(cli.debugger.opening.trace.as_deref());
        let outcome = outcome.and_then(|()| prompt::run(&cli.debugger, &matches));
        return outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS);
    };
    let outcome = match command {
        Command::Gdb(options) => return gdb::launch::run(&options).unwrap_or_else(Failure::report),
        Command::Serve(options) => gdb::serve(&options),
        Command::Run(options) => return run::run(&options),
        Command::Info { inputs, json, trace } => {
            let show = if inputs { info::inputs::print } else { info::print };
            print(|out| show(&store::open(trace.as_deref())?, json, out))
        }
        Command::Report(options) => {
            print(|out| report::print(&options, &cli.debugger.opening, out))
        }
        Command::Explain(options) => {
            print(|out| explain::print(&options, &cli.debugger.opening, out))
        }
        Command::Why(options) => print(|out| why::print(&options, &cli.debugger.opening, out)),
        Command::Races(options) => print(|out| races::print(&options, &cli.debugger.opening, out)),
        Command::Pack(options) => pack::run(&options),
        Command::Save(options) => history::save::run(&options),
        Command::Index(options) => history::index::run(&options),
        Command::Trim(options) => history::trim::run(&options),
        Command::Events(options) => print(|out| events::print(&options, out)),
        Command::Order(options) => print(|out| order::print(&options, &cli.debugger.opening, out)),
        Command::Ls { json, folder } => print(|out| list::print(folder.as_deref(), json, out)),
        Command::Rm { all: true, .. } => store::traces().and_then(remove::remove),
        Command::Rm { traces, .. } => {
            remove::remove(traces.iter().map(|trace| store::resolve(trace)).collect())
        }
        Command::Completions { shell } => print(|out| {
            // The generator panics if it cannot write, so it is given memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "replay", &mut script);
            Ok(out.write_all(&script)?)
        }),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// After any option, clap would take a command's name for a trace.
fn put_command_before_identity(arguments: &mut [OsString]) {
    let place = match arguments.get(1).map(|it| it.as_encoded_bytes()) {
        Some(b"--identity") => 3,
        Some(option) if option.starts_with(b"--identity=") => 2,
        _ => return,
    };
    if arguments.get(place).is_some_and(|name| Cli::command().find_subcommand(name).is_some()) {
        arguments[1..=place].rotate_right(1);
    }
}

/// A word that is no command is taken for a trace.
fn refuse_mistyped_command(trace: Option<&Path>) -> Result<(), Failure> {
    let word = trace.filter(|it| !store::resolve(it).exists()).and_then(Path::to_str);
    let cli = Cli::command();
    let names = cli.get_subcommands().map(|command| command.get_name());
    match word.and_then(|word| Some((word, text::nearest(&text::shortened(word, 40), names)?))) {
        Some((word, name)) if word == name => {
            Err(Failure::new(Status::Usage, format_args!("put `{name}` first, before any option")))
        }
        Some((word, name)) => Err(Failure::new(
            Status::Usage,
            format_args!("there is no trace or command {word}; did you mean `replay {name}`?"),
        )),
        None => Ok(()),
    }
}

fn print(body: impl FnOnce(&mut dyn Write) -> Result<(), Failure>) -> Result<(), Failure> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    body(&mut out)?;
    Ok(out.flush()?)
}

/// Refuses a process id that the trace does not have.
pub fn check_processes(trace: &Trace, pids: &[u32]) -> Result<(), Failure> {
    check_ids("process", pids, |pid| trace.processes().iter().any(|process| process.pid == pid))
}

pub(crate) fn check_ids(
    what: &str,
    ids: &[u32],
    exists: impl Fn(u32) -> bool,
) -> Result<(), Failure> {
    match ids.iter().find(|id| !exists(**id)) {
        Some(id) => {
            let message = format!("the trace has no {what} {id}; `replay info` lists them");
            Err(Failure::new(Status::Usage, message))
        }
        None => Ok(()),
    }
}
