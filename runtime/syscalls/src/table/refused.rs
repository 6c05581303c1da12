//! The calls that never reach the kernel. Each fails as it would on a kernel that lacks or forbids
//! it, so that a program takes the fallback that it already has.

use super::notation::*;
use libc::{EINVAL, ENOSPC, ENOSYS, EPERM};

pub const WRITES_LATER: &str = "the kernel would write memory after the call has returned";
const KEYS: &str = "the program sees a processor without protection keys";
const PROBES: &str = "only the kernel's probe trampolines may call it";

pub const CALLS: Calls = calls! {
    334 rseq(Pointer, Int, Hex, Hex).refused_quietly(ENOSYS, WRITES_LATER);
    435 clone3(Pointer, Size).refused_quietly(ENOSYS, "the C library falls back to clone");

    425 io_uring_setup(Int, Pointer).refused(ENOSYS, WRITES_LATER);
    426 io_uring_enter(Fd, Int, Int, Hex, Pointer, Size).refused(ENOSYS, WRITES_LATER);
    427 io_uring_register(Fd, Int, Pointer, Int).refused(ENOSYS, WRITES_LATER);
    298 perf_event_open(Pointer, Int, Int, Fd, Hex).refused(ENOSYS, WRITES_LATER);
    323 userfaultfd(Hex).refused(ENOSYS, WRITES_LATER);

    219 restart_syscall().refused(ENOSYS, "it would resume a call that the recorder cannot see");
    101 ptrace(Long, Int, Pointer, Hex).refused(EPERM, "a recorded process already has a tracer");
    335 uretprobe().refused(ENOSYS, PROBES);
    336 uprobe().refused(ENOSYS, PROBES);

    330 pkey_alloc(Hex, Hex).refused_quietly(ENOSPC, KEYS);
    331 pkey_free(Int).refused_quietly(EINVAL, KEYS);
    453 map_shadow_stack(Pointer, Size, Hex).refused(ENOSYS, "translated code has no shadow stack");

    462 mseal(Pointer, Size, Hex).refused(ENOSYS, "the recorder must be able to change mappings");

    134 uselib(Path).absent(ENOSYS);
    156 _sysctl().absent(ENOSYS);
    174 create_module().absent(ENOSYS);
    177 get_kernel_syms().absent(ENOSYS);
    178 query_module().absent(ENOSYS);
    180 nfsservctl().absent(ENOSYS);
    181 getpmsg().absent(ENOSYS);
    182 putpmsg().absent(ENOSYS);
    183 afs_syscall().absent(ENOSYS);
    184 tuxcall().absent(ENOSYS);
    185 security().absent(ENOSYS);
    205 set_thread_area(Pointer).absent(ENOSYS);
    211 get_thread_area().absent(ENOSYS);
    212 lookup_dcookie().absent(ENOSYS);
    214 epoll_ctl_old().absent(ENOSYS);
    215 epoll_wait_old().absent(ENOSYS);
    236 vserver().absent(ENOSYS);
};
