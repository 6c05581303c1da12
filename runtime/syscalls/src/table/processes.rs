//! Creating, ending and awaiting tasks, and their identities, limits and scheduling.

use super::notation::*;

const RLIMIT: Argument = out(16);
/// The kernel answers an unknown version by writing its own there, even in `capset`.
const CAPABILITY_HEADER: Argument = out(8);

pub const CALLS: Calls = calls! {
    56 clone(CLONE_FLAGS, Pointer, out(4), Pointer, Pointer).custom(Custom::Clone);
    57 fork().custom(Custom::Clone);
    58 vfork().custom(Custom::Clone);
    59 execve(Path, Pointer, Pointer).custom(Custom::Exec);
    322 execveat(DirFd, Path, Pointer, Pointer, AT_FLAGS).custom(Custom::Exec);
    60 exit(Int).custom(Custom::Exit);
    231 exit_group(Int).custom(Custom::Exit);
    218 set_tid_address(Pointer).custom(Custom::SetTidAddress);
    61 wait4(Int, out(4), WAIT_FLAGS, RUSAGE).blocks();
    247 waitid(ID_TYPE, Int, SIGINFO, WAIT_FLAGS, RUSAGE).blocks();
    272 unshare(NAMESPACE_FLAGS);
    308 setns(Fd, NAMESPACE_FLAGS);
    470 listns(Pointer, filled_longs(2), Size, Hex);
    312 kcmp(Int, Int, Int, Hex, Hex);
    434 pidfd_open(Int, Hex);
    438 pidfd_getfd(Fd, Fd, Hex);

    39 getpid();
    186 gettid();
    110 getppid();
    109 setpgid(Int, Int);
    121 getpgid(Int);
    111 getpgrp();
    112 setsid();
    124 getsid(Int);

    102 getuid();
    104 getgid();
    107 geteuid();
    108 getegid();
    105 setuid(Int);
    106 setgid(Int);
    113 setreuid(Int, Int);
    114 setregid(Int, Int);
    117 setresuid(Int, Int, Int);
    119 setresgid(Int, Int, Int);
    118 getresuid(out(4), out(4), out(4));
    120 getresgid(out(4), out(4), out(4));
    122 setfsuid(Int);
    123 setfsgid(Int);
    115 getgroups(Int, filled_items(0, 4));
    116 setgroups(Int, Pointer);
    125 capget(CAPABILITY_HEADER, out(24));
    126 capset(CAPABILITY_HEADER, Pointer);

    97 getrlimit(RESOURCE, RLIMIT).custom(Custom::Rlimit);
    160 setrlimit(RESOURCE, Pointer).custom(Custom::Rlimit);
    302 prlimit64(Int, RESOURCE, Pointer, RLIMIT).custom(Custom::Rlimit);
    98 getrusage(Int, RUSAGE);
    100 times(out(32));

    24 sched_yield().custom(Custom::SchedYield);
    471 rseq_slice_yield();
    140 getpriority(Int, Int);
    141 setpriority(Int, Int, Int);
    142 sched_setparam(Int, Pointer);
    143 sched_getparam(Int, out(4));
    144 sched_setscheduler(Int, Int, Pointer);
    145 sched_getscheduler(Int);
    146 sched_get_priority_max(Int);
    147 sched_get_priority_min(Int);
    148 sched_rr_get_interval(Int, TIMESPEC);
    203 sched_setaffinity(Int, Size, Pointer);
    204 sched_getaffinity(Int, Size, filled(1));
    // With E2BIG, the kernel writes the size that it expects into the first field.
    314 sched_setattr(Int, out(4), Hex);
    315 sched_getattr(Int, Out(items(2, 1)), Int, Hex);
    309 getcpu(out(4), out(4), Pointer);
    251 ioprio_set(Int, Int, Hex);
    252 ioprio_get(Int, Int);
};
