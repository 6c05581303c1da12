//! Runs a command in a session of its own, under a watchdog.

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, mem};

/// Only a hang should reach this, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` has an answer, or returns `None` when patience runs out.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(answer) = probe() {
            return Some(answer);
        }
        thread::sleep(Duration::from_millis(3));
    }
    None
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(|| holds().then_some(())).is_some(), "gave up waiting until {what}");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Status(i32),
    Signal(i32),
}

pub struct Outcome {
    command: String,
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Parts standard error into Retake's lines and the program's. One of Retake's messages
    /// begins with a command's name, and goes on over any indented lines.
    fn part_stderr(&self) -> (Vec<&str>, Vec<&str>) {
        let mut ours = false;
        self.stderr.split_inclusive('\n').partition(|line| {
            let begins = line.starts_with("record: ") || line.starts_with("replay: ");
            ours = begins || (ours && line.starts_with("  "));
            ours
        })
    }

    pub fn messages(&self) -> Vec<&str> {
        self.part_stderr().0
    }

    pub fn program_stderr(&self) -> String {
        self.part_stderr().1.concat()
    }

    #[track_caller]
    pub fn ends(self, expected: Ending) -> Self {
        assert_eq!(self.ending, expected, "{self}");
        self
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        self.ends(Ending::Status(status))
    }

    #[track_caller]
    pub fn prints(self, expected: &str) -> Self {
        assert_eq!(self.text(), expected, "{self}");
        self
    }

    /// Asserts that standard output holds each of `parts`, in this order.
    #[track_caller]
    pub fn shows(self, parts: &[&str]) -> Self {
        let text = self.text();
        let mut rest = text.as_str();
        for part in parts {
            let Some((_, after)) = rest.split_once(part) else {
                panic!("{part:?} is missing, or out of order: {self}");
            };
            rest = after;
        }
        self
    }

    /// What a debugger's `$1 = value` lines say.
    pub fn values(&self) -> Vec<String> {
        let value = |line: &str| Some(line.strip_prefix('$')?.split_once(" = ")?.1.to_owned());
        self.text().lines().filter_map(value).collect()
    }

    /// Asserts that one of Retake's messages holds `words`.
    #[track_caller]
    pub fn mentions(self, words: &str) -> Self {
        let found = self.messages().iter().any(|message| message.contains(words));
        assert!(found, "no message mentions {words:?}: {self}");
        self
    }

    /// Asserts that this replay was exact, and wrote both streams as `recorded` did.
    #[track_caller]
    pub fn repeats(self, recorded: &Outcome) -> Self {
        let exact = self.ending == Ending::Status(0)
            && self.stdout == recorded.stdout
            && self.program_stderr() == recorded.program_stderr();
        assert!(exact, "the replay differs from the recording\n{self}\n{recorded}");
        self
    }
}

fn tail(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(3000)..]).into_owned()
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ended with {:?}", self.command, self.ending)?;
        writeln!(f, "--- stdout, {} bytes\n{}", self.stdout.len(), tail(&self.stdout))?;
        write!(f, "--- stderr\n{}", tail(self.stderr.as_bytes()))
    }
}

/// A running command. Dropping it kills its process group.
///
/// The leader is reaped only then, so until then its id cannot pass to another process.
pub struct Job {
    command: String,
    leader: Child,
    stdout: File,
    stderr: File,
    pumps: Vec<JoinHandle<()>>,
}

impl Job {
    /// Starts `command` with whatever streams it has been given, capturing those that are piped.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_capturing(command, capture_file(), capture_file())
    }

    fn spawn_capturing(command: &mut Command, stdout: File, stderr: File) -> Self {
        // SAFETY: `isolate` makes only async-signal-safe calls.
        unsafe { command.pre_exec(isolate) };
        let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
        let description = format!("{words:?}");
        let mut leader = command.spawn().unwrap_or_else(|why| panic!("{description}: {why}"));
        let pumps = [pump(leader.stdout.take(), &stdout), pump(leader.stderr.take(), &stderr)];
        let pumps = pumps.into_iter().flatten().collect();
        Self { command: description, leader, stdout, stderr, pumps }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.leader.id() as i32)
    }

    /// Signals the command itself, and none of its descendants.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// How many processes of its session are alive.
    pub fn session_size(&self) -> usize {
        let session = self.pid().to_string();
        let is_member = |stat: &String| {
            let fields: Vec<_> = stat.rsplit(')').next().unwrap().split_whitespace().collect();
            fields.get(3) == Some(&session.as_str()) && fields[0] != "Z"
        };
        let paths = std::fs::read_dir("/proc").unwrap().flatten().map(|it| it.path().join("stat"));
        paths.flat_map(std::fs::read_to_string).filter(is_member).count()
    }

    pub fn stdout_so_far(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, words: &str) {
        let printed = || self.stdout_so_far().contains(words);
        poll(|| (self.ending().is_some() || printed()).then_some(()));
        let stderr = tail(&contents(&self.stderr));
        assert!(printed(), "{} never printed {words:?}\n{stderr}", self.command);
    }

    /// Uses libc, because nix cannot describe a death by a real-time signal.
    pub fn ending(&self) -> Option<Ending> {
        let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: zero is a valid siginfo_t, and waitid leaves it zero or describes a child.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            assert_eq!(libc::waitid(libc::P_PID, self.leader.id(), &mut info, options), 0);
            match info.si_code {
                0 => None,
                libc::CLD_EXITED => Some(Ending::Status(info.si_status())),
                _ => Some(Ending::Signal(info.si_status())),
            }
        }
    }

    /// Waits for the command itself. Its descendants live until the job is dropped.
    #[track_caller]
    pub fn wait(&self) -> Outcome {
        let drained = || self.pumps.iter().all(JoinHandle::is_finished);
        let ending = poll(|| self.ending().filter(|_| drained()));
        let (stdout, stderr) = (contents(&self.stdout), contents(&self.stderr));
        let Some(ending) = ending else {
            panic!("{} hangs\n{}\n{}", self.command, tail(&stdout), tail(&stderr));
        };
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        Outcome { command: self.command.clone(), ending, stdout, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Failure means that nothing is left to end.
        let _ = killpg(self.pid(), Signal::SIGKILL);
        let _ = self.leader.wait();
    }
}

/// Ways to run a command with its output captured.
pub trait Run {
    /// Starts it with regular files as its output streams.
    fn start(&mut self) -> Job;

    fn run_into_pipes(&mut self) -> Outcome;

    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.start().wait()
    }
}

impl Run for Command {
    fn start(&mut self) -> Job {
        let (stdout, stderr) = (capture_file(), capture_file());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Job::spawn_capturing(self, stdout, stderr)
    }

    #[track_caller]
    fn run_into_pipes(&mut self) -> Outcome {
        Job::spawn(self.stdout(Stdio::piped()).stderr(Stdio::piped())).wait()
    }
}

/// Gives the child a new session, no core dumps, and none of the test runner's ignored signals.
fn isolate() -> io::Result<()> {
    // SAFETY: these calls change only this process's attributes, and the pointer is to a local.
    unsafe {
        libc::setsid();
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    Ok(())
}

fn capture_file() -> File {
    tempfile::tempfile().unwrap()
}

fn pump(pipe: Option<impl Read + Send + 'static>, file: &File) -> Option<JoinHandle<()>> {
    let (mut pipe, mut file) = (pipe?, file.try_clone().unwrap());
    Some(thread::spawn(move || {
        io::copy(&mut pipe, &mut file).unwrap();
    }))
}

/// Reads without moving the offset, which the writer shares.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
