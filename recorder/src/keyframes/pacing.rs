//! Stores a large process in the time that nothing else wants.
//!
//! Even a nice thread gets a processor to itself, and a busy server and its clients then share the
//! others. An idle one gives way at once, but can starve, and cannot be made ordinary again. So each
//! stint has an idle thread of its own, for as long as the work keeps up.

use std::thread;
use std::time::Instant;

/// A process smaller than this is stored at once.
const UNPACED: u64 = 32 << 20;
/// In bytes a second, of which the storing thread makes up whatever spare time does not give.
const LEAST_PACE: f64 = 1e8;

fn is_ahead(bytes: u64, seconds: f64) -> bool {
    bytes >= UNPACED && bytes as f64 >= seconds * LEAST_PACE
}

fn become_idle() {
    // SAFETY: the kernel only reads, and on Linux this concerns the calling thread alone.
    unsafe {
        let parameters: libc::sched_param = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_IDLE, &parameters);
    }
}

pub struct Pacer {
    began: Instant,
}

impl Pacer {
    pub fn start() -> Self {
        Self { began: Instant::now() }
    }
}

impl retake_keyframes::Pace for Pacer {
    fn run(&mut self, done: u64, stint: &mut (dyn FnMut() + Send)) {
        let idly = || {
            become_idle();
            stint();
        };
        let has_run = is_ahead(done, self.began.elapsed().as_secs_f64())
            && thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, idly).is_ok());
        if !has_run {
            stint();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use retake_keyframes::Pace;
    use std::time::Duration;

    #[test]
    fn a_stint_runs_once_and_is_idle_only_while_large_work_keeps_up() {
        // SAFETY: it touches no memory.
        let policy = || unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) as i32 };
        let policies = |done, seconds| {
            let (began, mut seen) = (Instant::now() - Duration::from_secs(seconds), Vec::new());
            Pacer { began }.run(done, &mut || seen.push(policy()));
            seen
        };
        let own = policy();
        assert_eq!(policies(1 << 20, 0), [own]);
        assert_eq!(policies(10 << 30, 1), [libc::SCHED_IDLE]);
        assert_eq!(policies(64 << 20, 1), [own]);
        assert_eq!(policy(), own);
    }
}
