//! An interactive shell on a pseudo-terminal.

use super::job::poll;
use super::{Job, Sandbox};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;

const PROMPT: &str = "<prompt>";

pub struct Shell {
    /// Closing it hangs up on the shell's jobs, which are in process groups of their own.
    master: File,
    unread: String,
    _job: Job,
}

impl Shell {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
        let master = options.open("/dev/ptmx").unwrap();
        // SAFETY: `master` is an open terminal, and TIOCGPTPEER returns a new descriptor.
        let slave = unsafe {
            assert_eq!(libc::unlockpt(master.as_raw_fd()), 0);
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let fd = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags);
            assert!(fd >= 0, "cannot open the terminal's other end");
            File::from_raw_fd(fd)
        };
        // As a session leader, bash takes the terminal on its standard input as its own.
        let mut bash = sandbox.command("bash");
        bash.args(["--norc", "--noediting", "-i"]).env("PS1", PROMPT).env("TERM", "xterm");
        bash.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        let mut shell = Self { master, unread: String::new(), _job: Job::spawn(&mut bash) };
        shell.expect_prompt();
        shell
    }

    pub fn type_keys(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `words` to appear, and returns what came before them.
    #[track_caller]
    pub fn expect(&mut self, words: &str) -> String {
        let found = poll(|| {
            let mut bytes = [0; 4096];
            if let Ok(length) = self.master.read(&mut bytes) {
                self.unread += &String::from_utf8_lossy(&bytes[..length]);
            }
            self.unread.find(words)
        });
        let Some(start) = found else { panic!("no {words:?} in {:?}", self.unread) };
        let before = self.unread[..start].to_owned();
        self.unread.drain(..start + words.len());
        before
    }

    #[track_caller]
    pub fn expect_prompt(&mut self) -> String {
        self.expect(PROMPT)
    }

    /// Waits for the command in hand to end or stop, and returns its `$?`.
    #[track_caller]
    pub fn status(&mut self) -> i32 {
        self.expect_prompt();
        self.type_keys("echo $?\n");
        let screen = self.expect_prompt();
        let status = screen.lines().last().and_then(|line| line.trim().parse().ok());
        status.unwrap_or_else(|| panic!("no status in {screen:?}"))
    }
}
