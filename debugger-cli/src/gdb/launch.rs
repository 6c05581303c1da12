//! `replay gdb`.
//!
//! This process becomes gdb, so that signals, job control and editors treat it as gdb. The server
//! is its child. It stays in the terminal's process group, where Ctrl-C reaches it even while gdb
//! sends no interrupt, as during a `monitor` command.

use super::attachments;
use super::files::Sysroot;
use super::monitor::Hook;
use super::server::Server;
use super::wire::{self, Sending};
use crate::opening::Opening;
use crate::run;
use crate::status::{Failure, Status};
use clap::{Args, ValueHint};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};
use retake_debugger::source::Session;
use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

const SCRIPT: &str = "\
set remotetimeout 1000000
define when
  monitor when
end
document when
Name this moment of the recording.
end
define goto
  monitor goto $arg0
  frame
end
document goto
Go to a moment of the recording, or to start or end.
end
";

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    opening: Opening,
    /// The gdb to start, such as rust-gdb
    #[arg(long, value_name = "PROGRAM", default_value = "gdb", value_hint = ValueHint::CommandName)]
    gdb: OsString,
    /// Passed on to gdb, for editors
    #[arg(short, long, value_name = "NAME")]
    interpreter: Option<String>,
    /// Passed on to gdb. They may also begin at the first option that is not ours
    #[arg(last = true, value_name = "GDB-ARGS")]
    arguments: Vec<OsString>,
}

/// Puts `--` before the first option of `replay gdb` that only gdb knows.
pub fn separate_arguments(command: &clap::Command, arguments: &mut Vec<OsString>) {
    let is_ours = |word: &str| {
        let name = word.split('=').next().unwrap_or(word);
        matches!(name, "-h" | "--help" | "--identity")
            || name.strip_prefix("-p").is_some_and(|pid| pid.parse::<u32>().is_ok())
            || command.get_arguments().any(|it| {
                it.get_long().is_some_and(|long| name == format!("--{long}"))
                    || it.get_short().is_some_and(|short| name == format!("-{short}"))
            })
    };
    let is_foreign =
        |word: &OsString| word.to_str().is_some_and(|it| it.starts_with('-') && !is_ours(it));
    if let Some(first) = arguments.iter().position(is_foreign).filter(|it| arguments[*it] != "--") {
        arguments.insert(first, "--".into());
    }
}

/// As one argument of a gdb command.
pub(super) fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}

fn failed(what: &str) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(Status::Failed, format_args!("cannot {what}: {error}"))
}

pub fn run(options: &Options) -> Result<ExitCode, Failure> {
    let (mut ready, to_parent) = io::pipe().map_err(failed("make a pipe"))?;
    // SAFETY: no other thread has been started.
    let server = match unsafe { unistd::fork() }
        .map_err(|it| failed("start a process")(it.into()))?
    {
        ForkResult::Child => return serve(&options.opening, to_parent).map(|()| ExitCode::SUCCESS),
        ForkResult::Parent { child } => child,
    };
    drop(to_parent);
    let mut news = Vec::new();
    ready.read_to_end(&mut news).map_err(failed("hear from the server"))?;
    let Some(end) = news.iter().position(|byte| *byte == 0) else {
        let status =
            if let Ok(WaitStatus::Exited(_, status)) = waitpid(server, None) { status } else { 1 };
        return Ok(ExitCode::from(status as u8));
    };
    let executable = OsString::from_vec(news.split_off(end + 1));
    let folder = PathBuf::from(OsString::from_vec(news[..end].into()));
    let joined = |command: &str, name: &str| {
        OsString::from_iter([command.as_ref(), folder.join(name).as_os_str()])
    };
    let mut gdb = Command::new(&options.gdb);
    gdb.args(options.interpreter.iter().map(|name| format!("--interpreter={name}")));
    gdb.arg("-iex").arg(joined("set sysroot ", "root")).arg("-ix").arg(folder.join("commands"));
    for (old, new) in &options.opening.source_map {
        gdb.arg("-iex").arg(format!("set substitute-path {} {}", quoted(old), quoted(new)));
    }
    gdb.arg("-ix").arg(folder.join("attachments"));
    gdb.arg("-ex").arg(joined("target extended-remote ", "socket"));
    if !executable.is_empty() {
        gdb.arg("--se").arg(executable);
    }
    let error = gdb.args(&options.arguments).exec();
    let name = crate::text::escaped(options.gdb.as_bytes());
    Err(Failure::new(
        Status::Failed,
        format_args!("cannot start {name}: {error}; install gdb, or name it with --gdb"),
    ))
}

/// Tells the parent its folder and the executable, once gdb can connect.
fn serve(opening: &Opening, mut to_parent: PipeWriter) -> Result<(), Failure> {
    let folder = tempfile::Builder::new()
        .prefix("retake-gdb-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir();
    let folder = folder.map_err(failed("make a temporary folder; check $TMPDIR"))?;
    let interrupt = Arc::default();
    watch_signals(folder.path(), Arc::clone(&interrupt))?;
    // Standard input and output are gdb's alone.
    let nothing = fs::File::open("/dev/null").map_err(failed("open /dev/null"))?;
    let _ = (unistd::dup2_stdin(&nothing), unistd::dup2_stdout(&nothing));

    let trace = opening.trace()?;
    let (Session { mut debugger, .. }, stop) = opening.open(&trace, &interrupt)?;
    let (sysroot, mut linked) = (Sysroot(folder.path().join("root")), Vec::new());
    let executable =
        sysroot.update(&mut debugger, &mut linked).and_then(|()| debugger.executable());
    let executable = executable.map_err(|error| run::failure(&trace, error))?;
    let executable = executable.and_then(|it| sysroot.path_of(&it.file.path)).unwrap_or_default();
    let cannot_prepare = failed("prepare for gdb; try another $TMPDIR, with room and a short path");
    let hook = Hook(folder.path().join("moved"));
    fs::write(folder.path().join("commands"), hook.definition() + SCRIPT)
        .map_err(&cannot_prepare)?;
    let sources = folder.path().join("sources");
    let commands = attachments::lay_out(&trace, &sysroot, &sources, &opening.source_map);
    fs::write(folder.path().join("attachments"), commands).map_err(&cannot_prepare)?;
    let listener = UnixListener::bind(folder.path().join("socket")).map_err(&cannot_prepare)?;
    let news = [folder.path(), &executable].map(|path| path.as_os_str().as_bytes()).join(&0);
    to_parent.write_all(&news).map_err(&cannot_prepare)?;
    drop(to_parent);

    let (client, _) = listener.accept().map_err(&cannot_prepare)?;
    let incoming = wire::receive(client.try_clone().map_err(&cannot_prepare)?, interrupt)?;
    let mut server = Server::new(&mut debugger, stop, Sending::new(client), Some(sysroot));
    (server.linked, server.hook) = (linked, Some(hook));
    server.serve(&incoming);
    Ok(())
}

/// Ctrl-C ends a motion. The end of gdb, however it comes, ends this process.
fn watch_signals(folder: &Path, interrupt: Arc<AtomicBool>) -> Result<(), Failure> {
    let signals =
        SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP]);
    let _ = (signals.thread_block(), nix::sys::prctl::set_pdeathsig(Signal::SIGTERM));
    let folder = folder.to_owned();
    let watching = thread::Builder::new().spawn(move || {
        while matches!(signals.wait(), Ok(Signal::SIGINT | Signal::SIGQUIT)) {
            interrupt.store(true, Ordering::Relaxed);
        }
        let _ = fs::remove_dir_all(folder);
        std::process::exit(0);
    });
    watching.map(drop).map_err(Failure::no_thread)
}
