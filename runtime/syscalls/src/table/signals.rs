//! Signals. The kernel's signal set has 8 bytes and its `sigaction` 32, unlike the C library's.

use super::notation::*;

const SIGSET: Argument = out(8);

pub const CALLS: Calls = calls! {
    13 rt_sigaction(Signal, Pointer, out(32), Size).custom(Custom::Sigaction);
    14 rt_sigprocmask(MASK_OPERATION, Pointer, SIGSET, Size).custom(Custom::Sigprocmask);
    15 rt_sigreturn().custom(Custom::Sigreturn);
    127 rt_sigpending(SIGSET, Size).custom(Custom::Sigpending);
    131 sigaltstack(Pointer, out(24)).custom(Custom::Sigaltstack);

    34 pause().blocks();
    130 rt_sigsuspend(Mask, Size).blocks();
    128 rt_sigtimedwait(Pointer, SIGINFO, Timeout, Size).blocks();
    282 signalfd(Fd, Pointer, Size);
    289 signalfd4(Fd, Pointer, Size, FD_FLAGS);

    62 kill(Int, Signal);
    200 tkill(Int, Signal);
    234 tgkill(Int, Int, Signal);
    129 rt_sigqueueinfo(Int, Signal, Pointer);
    297 rt_tgsigqueueinfo(Int, Int, Signal, Pointer);
    424 pidfd_send_signal(Fd, Signal, Pointer, Hex);
};
