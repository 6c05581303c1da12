//! Makes the supervisor stand in for the command towards whoever started it.
//!
//! A signal for the supervisor alone is passed on. One for the whole process group has reached
//! the command already, and only timing tells the two apart. When the command stops, so does the
//! supervisor, for the shell to see.

use retake_tracee::Tid;
use std::time::{Duration, Instant};

/// How long a signal waits for its twin to show up in the command.
const TWIN_DELAY: Duration = Duration::from_millis(20);
/// How long a signal that the command got can still be a twin.
const TWIN_MEMORY: Duration = Duration::from_millis(500);
/// How long the job's other processes get to handle their own stop signals.
const STOP_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sent {
    signal: i32,
    sender: i32,
}

impl Sent {
    fn new(info: &libc::siginfo_t) -> Self {
        // SAFETY: it is only compared, and is a process id for all signals that can be twins.
        Self { signal: info.si_signo, sender: unsafe { info.si_pid() } }
    }
}

pub struct JobControl {
    command: Tid,
    to_forward: Vec<(Sent, Instant)>,
    delivered: Vec<(Sent, Instant)>,
    /// The signal by which the command is stopped, and when to follow it.
    stop: Option<(i32, Instant)>,
    /// The supervisor was told to stop too.
    was_told_to_stop: bool,
    watcher: i32,
    deadline: Option<Instant>,
}

fn is_stop_signal(signal: i32) -> bool {
    matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}

impl JobControl {
    pub fn new(command: Tid, timeout: Option<Duration>) -> Self {
        Self {
            command,
            to_forward: Vec::new(),
            delivered: Vec::new(),
            stop: None,
            was_told_to_stop: false,
            watcher: 0,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
        }
    }

    /// True once, when the command has taken too long.
    pub fn time_runs_out(&mut self) -> bool {
        self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some()
    }

    /// Sleeps until a tracee may have something to report. `is_recorded` knows the recorded
    /// processes, and `all_stopped` says whether none of them can run.
    pub fn sleep(&mut self, is_recorded: impl Fn(Tid) -> bool, all_stopped: bool) {
        let now = Instant::now();
        // Others may need the supervisor, perhaps in order to continue the command.
        let stop = self.stop.filter(|_| self.was_told_to_stop || all_stopped);
        if let Some((signal, _)) = stop.filter(|(_, due)| *due <= now) {
            return self.stop_too(signal);
        }
        self.forward_due(now);
        let due = self.to_forward.iter().map(|(_, due)| *due).chain(stop.map(|(_, due)| due));
        let due = due.chain(self.deadline).min();
        let Some(info) = next_signal(due.map(|due| due.saturating_duration_since(now))) else {
            return;
        };
        let sent = Sent::new(&info);
        self.was_told_to_stop |= is_stop_signal(sent.signal);
        let is_from_terminal = info.si_code == libc::SI_KERNEL
            && (is_stop_signal(sent.signal)
                || matches!(sent.signal, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH));
        let is_ours = [std::process::id() as i32, self.watcher].contains(&sent.sender)
            || is_recorded(Tid(sent.sender));
        if sent.signal != libc::SIGCHLD
            && !is_from_terminal
            && !(info.si_code <= 0 && sent.sender != 0 && is_ours)
        {
            self.to_forward.push((sent, Instant::now() + TWIN_DELAY));
        }
    }

    /// The command is getting this signal.
    pub fn saw(&mut self, info: &libc::siginfo_t) {
        let now = Instant::now();
        self.delivered.retain(|(_, when)| now - *when < TWIN_MEMORY);
        if matches!(info.si_code, libc::SI_USER | libc::SI_KERNEL) && info.si_signo != libc::SIGCHLD
        {
            self.delivered.push((Sent::new(info), now));
        }
    }

    fn forward_due(&mut self, now: Instant) {
        for (sent, _) in self.to_forward.extract_if(.., |(_, due)| *due <= now) {
            let twin = self
                .delivered
                .iter()
                .position(|(other, when)| *other == sent && now - *when < TWIN_MEMORY);
            match twin {
                Some(index) => _ = self.delivered.remove(index),
                None if self.command.0 != 0 => {
                    // SAFETY: signalling touches no memory. The command has not been waited for.
                    unsafe { libc::kill(self.command.0, sent.signal) };
                }
                None => {}
            }
        }
    }

    pub fn command_stopped(&mut self, signal: i32) {
        self.stop.get_or_insert((signal, Instant::now() + STOP_DELAY));
    }

    pub fn command_continued(&mut self) {
        if self.stop.take().is_some() {
            self.was_told_to_stop = false;
        }
    }

    /// Its id may now go to another process.
    pub fn command_ended(&mut self) {
        (self.command, self.stop) = (Tid(0), None);
    }

    /// A signal that asks for an end, if one came that there is no command to pass on to.
    pub fn is_dismissed(&self) -> bool {
        let ends = |(sent, _): &(Sent, Instant)| {
            matches!(sent.signal, libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT)
        };
        self.command.0 == 0 && self.to_forward.iter().any(ends)
    }

    fn stop_too(&mut self, signal: i32) {
        (self.stop, self.was_told_to_stop) = (None, false);
        self.watcher = start_watcher(self.command);
        let only: u64 = 1 << (signal - 1);
        // SAFETY: none of these touches memory, except to read `only`. The watcher is our child.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            for how in [libc::SIG_UNBLOCK, libc::SIG_BLOCK] {
                libc::syscall(libc::SYS_rt_sigprocmask, i64::from(how), &only, 0u64, 8u64);
            }
            if self.watcher > 0 {
                libc::kill(self.watcher, libc::SIGKILL);
                libc::waitpid(self.watcher, std::ptr::null_mut(), 0);
            }
        }
    }
}

fn next_signal(limit: Option<Duration>) -> Option<libc::siginfo_t> {
    let limit = limit.map(nix::sys::time::TimeSpec::from);
    let limit = limit.as_ref().map_or(std::ptr::null(), |limit| std::ptr::from_ref(limit.as_ref()));
    // SAFETY: zeros are a valid `siginfo_t`, which is all that the kernel writes.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (libc::syscall(libc::SYS_rt_sigtimedwait, &u64::MAX, &mut info, limit, 8u64) > 0)
            .then_some(info)
    }
}

/// A tracee cannot go on, or be seen to die, while its tracer is stopped. So a child continues the
/// supervisor when someone continues or kills the command alone.
fn start_watcher(command: Tid) -> i32 {
    let supervisor = std::process::id() as i32;
    // SAFETY: the child only reads a file and allocates, which the C library allows after fork.
    unsafe {
        let child = libc::fork();
        if child != 0 {
            return child;
        }
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        while libc::getppid() == supervisor {
            std::thread::sleep(Duration::from_millis(50));
            let pending =
                command.status_field("ShdPnd").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
            if pending.is_none_or(|mask| {
                mask & (1 << (libc::SIGCONT - 1) | 1 << (libc::SIGKILL - 1)) != 0
            }) {
                libc::kill(supervisor, libc::SIGCONT);
            }
        }
        libc::_exit(0)
    }
}
