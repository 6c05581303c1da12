//! Confines the process, since a trace is code from whoever made it.
//!
//! What is left is managing its own memory, forking, and talking over the descriptors that the
//! supervisor hands it: a socket, and read-only files of the trace.

use alloc::vec::Vec;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter};
use retake_runtime::{signals, sys};

/// The child is the supervisor's, which can then wait for it and whose death kills it.
pub const FORK_FLAGS: u64 = (libc::CLONE_PARENT | libc::SIGCHLD) as u64;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Each call, with the argument that is fixed, if any, and its values.
const ALLOWED: &[(i64, u32, &[u32])] = &[
    (libc::SYS_recvmsg, 0, &[]),
    (libc::SYS_sendto, 0, &[]),
    (libc::SYS_close, 0, &[]),
    (libc::SYS_mmap, 0, &[]),
    (libc::SYS_munmap, 0, &[]),
    (libc::SYS_mprotect, 0, &[]),
    (libc::SYS_mremap, 0, &[]),
    (libc::SYS_mincore, 0, &[]),
    (
        libc::SYS_madvise,
        2,
        &[libc::MADV_DONTNEED as u32, libc::MADV_POPULATE_WRITE as u32, libc::MADV_HUGEPAGE as u32],
    ),
    (libc::SYS_arch_prctl, 0, &[sys::ARCH_SET_FS as u32]),
    (libc::SYS_prctl, 0, &[libc::PR_SET_PDEATHSIG as u32]),
    (libc::SYS_clone, 0, &[FORK_FLAGS as u32]),
    (libc::SYS_rt_sigreturn, 0, &[]),
    (libc::SYS_exit_group, 0, &[]),
];

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn skip_unless(value: u32, count: usize) -> sock_filter {
    sock_filter { jf: count as u8, ..statement(BPF_JMP | BPF_JEQ, value) }
}

fn program() -> Vec<sock_filter> {
    let load = |offset| statement(BPF_LD | BPF_ABS, offset);
    let [allow, kill] = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS]
        .map(|verdict| statement(BPF_RET, verdict));
    let mut rules = Vec::from([load(NUMBER)]);
    for &(number, argument, values) in ALLOWED {
        if values.is_empty() {
            rules.extend([skip_unless(number as u32, 1), allow]);
            continue;
        }
        rules.extend([
            skip_unless(number as u32, 2 * values.len() + 2),
            load(ARGUMENTS + 8 * argument),
        ]);
        rules.extend(values.iter().flat_map(|value| [skip_unless(*value, 1), allow]));
        rules.push(kill);
    }
    [&[load(ARCHITECTURE), skip_unless(AUDIT_ARCH_X86_64, rules.len())], &rules[..], &[kill]]
        .concat()
}

pub fn die_with_supervisor() {
    // SAFETY: it touches no memory.
    unsafe { sys::call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as u64, libc::SIGKILL as u64]) };
}

fn close_all_but_first() {
    // SAFETY: the kernel writes only `limit`.
    unsafe {
        if sys::call(libc::SYS_close_range, [1, u32::MAX.into(), 0]) != 0 {
            let mut limit = [0u64; 2];
            sys::call(libc::SYS_getrlimit, [libc::RLIMIT_NOFILE.into(), sys::output(&mut limit)]);
            (1..limit[0]).for_each(crate::channel::close);
        }
    }
}

/// See [`crate::protocol::KEEPER_ARGUMENT`]. It runs none of the trace's code.
pub fn keep_group() -> ! {
    signals::set_mask(u64::MAX);
    close_all_but_first();
    // SAFETY: the kernel writes at most that byte. No group has this id unless this leads it.
    unsafe {
        sys::call(libc::SYS_read, [0, sys::output(&mut 0u8), 1]);
        let group = -sys::call(libc::SYS_getpid, []);
        sys::call(libc::SYS_kill, [group as u64, libc::SIGKILL as u64]);
    }
    sys::exit_group(0)
}

/// Returns whether the kernel agreed.
pub fn enter() -> bool {
    die_with_supervisor();
    close_all_but_first();
    let program = program();
    let description = [program.len() as u64, sys::input(program.as_slice())];
    // SAFETY: the kernel only reads.
    unsafe {
        // Unlike 0, a limit of 1 also keeps a core from a program that `core_pattern` names.
        sys::call(libc::SYS_setrlimit, [libc::RLIMIT_CORE.into(), sys::input(&[1u64; 2])]);
        sys::call(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1]);
        // Without this flag, older kernels slow the process down to guard it against its own code.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        sys::call(
            libc::SYS_seccomp,
            [libc::SECCOMP_SET_MODE_FILTER.into(), flags, sys::input(&description)],
        ) == 0
    }
}
