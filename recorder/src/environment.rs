//! What the command inherits from whoever started the supervisor.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::fstat;
use retake_record_runtime::protocol::{FileStatus, Inherited};
use retake_runtime::signals::FAULTS;
use retake_tracee::SignalState;
use std::io;
use std::os::fd::AsFd;

const LIMITED: [Resource; 2] = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA];

/// Also lifts the soft limits on memory, which the runtime enforces on the guest alone.
pub fn inherit(signals: SignalState) -> Inherited {
    let limits = LIMITED.map(|resource| {
        let (soft, hard) = getrlimit(resource).unwrap_or((u64::MAX, u64::MAX));
        let _ = setrlimit(resource, hard, hard);
        [soft, hard]
    });
    let mut inherited =
        Inherited { limits, ignored_faults: signals.ignored & FAULTS, ..Inherited::default() };
    for (fd, outputs) in (1..).zip(&mut inherited.outputs) {
        // SAFETY: this only asks. A descriptor that the command will not get is close-on-exec.
        let is_inherited = unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0;
        outputs[0] = if is_inherited { fd as u32 + 1 } else { 0 };
    }
    inherited
}

/// For a command that is to run without the runtime after all.
pub fn restore_limits(inherited: &Inherited) {
    for (resource, [soft, hard]) in LIMITED.into_iter().zip(inherited.limits) {
        let _ = setrlimit(resource, soft, hard);
    }
}

/// See `Settings::streams`.
pub fn streams() -> [u64; 2] {
    [io::stdout().as_fd(), io::stderr().as_fd()].map(|fd| match fstat(fd) {
        Ok(stat)
            if stat.st_mode & libc::S_IFMT == libc::S_IFCHR && libc::major(stat.st_rdev) == 1 =>
        {
            0
        }
        Ok(stat) => FileStatus(&stat).identity(),
        Err(_) => 0,
    })
}

pub fn processors() -> u32 {
    // SAFETY: zeros are an empty set, which is all that the call writes.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        // It fails only with more processors than the set can hold.
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0 {
            libc::CPU_COUNT(&set) as u32
        } else {
            u32::MAX
        }
    }
}
