//! Clocks, sleeping and timers.

use super::notation::*;

/// An `itimerspec` or an `itimerval`.
const TIMER: Argument = out(32);
const TIMEX: Argument = out(208);

pub const CALLS: Calls = calls! {
    228 clock_gettime(CLOCK, TIMESPEC).custom(Custom::Clock);
    96 gettimeofday(out(16), out(8)).custom(Custom::Clock);
    201 time(out(8)).custom(Custom::Clock);
    229 clock_getres(CLOCK, TIMESPEC);
    227 clock_settime(CLOCK, Pointer);
    164 settimeofday(Pointer, Pointer);
    159 adjtimex(TIMEX);
    305 clock_adjtime(CLOCK, TIMEX);

    35 nanosleep(Timeout, TIMESPEC).blocks();
    230 clock_nanosleep(CLOCK, TIMER_FLAGS, Pointer, Pointer).split(1, 1, CLOCK_NANOSLEEP);

    37 alarm(Int);
    36 getitimer(INTERVAL_TIMER, TIMER);
    38 setitimer(INTERVAL_TIMER, Pointer, TIMER);
    222 timer_create(CLOCK, Pointer, out(4));
    223 timer_settime(Int, TIMER_FLAGS, Pointer, TIMER);
    224 timer_gettime(Int, TIMER);
    225 timer_getoverrun(Int);
    226 timer_delete(Int);
    283 timerfd_create(CLOCK, FD_FLAGS);
    286 timerfd_settime(Fd, TIMER_FLAGS, Pointer, TIMER);
    287 timerfd_gettime(Fd, TIMER);
};

const CLOCK_NANOSLEEP: Variants = variants! { clock_nanosleep(CLOCK, TIMER_FLAGS):
    // A deadline is not shortened on a retry, and has no remainder to report.
    TIMER_ABSTIME = 1 => (Pointer, Pointer).blocks();
    other = ANY => (Timeout, TIMESPEC).blocks();
};
