/* Pipes, descriptors for events, waiting for them, and clocks, timers, signals and futexes. */
#include "calls.h"
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>

#define SECOND LONGS(1, 0)
#define NO_SIGNALS LONGS(0)
#define BIT(signal) LONGS(1L << ((signal) - 1))

static void pipes(void)
{
    int one[2], two[2];
    MUST(pipe, OUT);
    MUST(pipe2, OUT, O_CLOEXEC);
    CHECK(pipe(one) == 0 && pipe(two) == 0);
    MUST(fcntl, one[0], F_SETPIPE_SZ, MUST(fcntl, one[0], F_GETPIPE_SZ));
    MUST(vmsplice, one[1], (&(struct iovec){"twenty bytes of text", 20}), 1);
    MUST(tee, one[0], two[1], 20);
    MUST(vmsplice, two[0], ((struct iovec[]){{OUT, 3}, {OUT, 4}}), 2);
    MUST(splice, two[0], NULL, MUST(memfd_create, "sink"), LONGS(0), 4);
    MUST(readv, two[0], ((struct iovec[]){{OUT, 3}, {OUT, 100}}), 2);

    long set = 1L << one[0] | 1L << two[0];
    MUST(poll, WITH(struct pollfd, one[0], POLLIN, -1), 1, 1000);
    MUST(ppoll, WITH(struct pollfd, one[0], POLLIN, -1), 1, SECOND, NO_SIGNALS, 8);
    MUST(select, 64, LONGS(set), LONGS(set), LONGS(set), SECOND);
    MUST(pselect6, 64, LONGS(set), LONGS(set), LONGS(set), SECOND, LONGS((long)NO_SIGNALS, 8));
    MUST(epoll_create, 1);
    int epoll = MUST(epoll_create1, 0);
    MUST(epoll_ctl, epoll, EPOLL_CTL_ADD, one[0], WITH(struct epoll_event, EPOLLIN));
    MUST(epoll_ctl, epoll, EPOLL_CTL_ADD, one[1], WITH(struct epoll_event, EPOLLOUT));
    MUST(epoll_wait, epoll, OUT, 8, 1000);
    MUST(epoll_pwait, epoll, OUT, 1, 1000, NO_SIGNALS, 8);
    MAY(epoll_pwait2, epoll, OUT, 8, SECOND, NO_SIGNALS, 8);
    keep_setting(epoll, _IOR(0x8a, 2, long) /* EPIOCGPARAMS */, _IOW(0x8a, 1, long));
}

static void events(void)
{
    MUST(read, MUST(eventfd, 1), OUT, 100);
    MUST(eventfd2, 1, O_CLOEXEC);
    MAY(inotify_init);
    int watcher = MAY(inotify_init1, IN_NONBLOCK), group = MAY(fanotify_init, FAN_NONBLOCK);
    MAY(ioctl, watcher, _IOW('I', 0, int) /* INOTIFY_IOC_SETNEXTWD */, 7);
    int watch = MAY(inotify_add_watch, watcher, ".", IN_CREATE);
    MAY(fanotify_mark, group, FAN_MARK_ADD, FAN_OPEN | FAN_EVENT_ON_CHILD, AT_FDCWD, ".");
    MUST(creat, "watched", 0600);
    MAY(read, watcher, OUT, ROOM);
    MAY(read, group, OUT, ROOM);
    MAY(inotify_rm_watch, watcher, watch);
}

static void asynchronous(void)
{
    aio_context_t *made = ZEROS(sizeof *made);
    if (MAY(io_setup, 2, made) != 0)
        return;
    aio_context_t context = *made;
    int file = MUST(memfd_create, "source");
    MUST(write, file, "text", 4);
    struct iocb *request = WITH(struct iocb, .aio_key = -1, .aio_lio_opcode = IOCB_CMD_PREAD,
                                .aio_fildes = file, .aio_buf = (long)OUT, .aio_nbytes = 100);
    MUST(io_submit, context, 1, &request);
    MUST(io_getevents, context, 1, 2, OUT, NULL);
    MUST(io_submit, context, 1, &request);
    MAY(io_pgetevents, context, 1, 2, OUT, NULL, LONGS((long)NO_SIGNALS, 8));
    MUST(io_destroy, context);
}

static void clocks(void)
{
    MUST(clock_gettime, CLOCK_MONOTONIC, OUT);
    MUST(clock_gettime, CLOCK_THREAD_CPUTIME_ID, OUT);
    MUST(clock_getres, CLOCK_MONOTONIC, OUT);
    MUST(gettimeofday, OUT, OUT);
    MUST(time, OUT);
    /* With no modes, these only read. */
    MAY(adjtimex, INT(0));
    MAY(clock_adjtime, CLOCK_REALTIME, INT(0));
    MUST(nanosleep, LONGS(0, 1000), OUT);
    MUST(clock_nanosleep, CLOCK_MONOTONIC, 0, LONGS(0, 1000), OUT);
    MUST(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, LONGS(0, 1), OUT);
    MUST(alarm, 0);
    MUST(setitimer, ITIMER_PROF, LONGS(0, 0, 900, 0), OUT);
    MUST(getitimer, ITIMER_PROF, OUT);
    int *id = OUT;
    MUST(timer_create, CLOCK_MONOTONIC, WITH(struct sigevent, .sigev_notify = SIGEV_NONE), id);
    int timer = *id, file = MUST(timerfd_create, CLOCK_MONOTONIC);
    MUST(timer_settime, timer, 0, LONGS(0, 0, 900, 0), OUT);
    MUST(timer_gettime, timer, OUT);
    MUST(timer_getoverrun, timer);
    MUST(timer_delete, timer);
    MUST(timerfd_settime, file, 0, LONGS(0, 0, 0, 1), OUT);
    MUST(timerfd_gettime, file, OUT);
    MUST(read, file, OUT, 100);
    MAY(ioctl, file, _IOW('T', 0, long) /* TFD_IOC_SET_TICKS */, LONGS(1));
}

/* These write the time that remains when they fail. */
static void interruptions(void)
{
    handle(SIGALRM, do_nothing, 0);
    alarm_every(20000);
    FAILS(EINTR, nanosleep, LONGS(900, 0), OUT);
    FAILS(EINTR, clock_nanosleep, CLOCK_MONOTONIC, 0, LONGS(900, 0), OUT);
    FAILS(EINTR, select, 0, NULL, NULL, NULL, LONGS(900, 0));
    FAILS(EINTR, pselect6, 0, NULL, NULL, NULL, LONGS(900, 0));
    FAILS(EINTR, ppoll, WITH(struct pollfd, -1, 0, -1), 1, LONGS(900, 0));
    FAILS(EINTR, rt_sigsuspend, NO_SIGNALS, 8);
    FAILS(EINTR, pause);
    alarm_every(0);
}

static void signals(void)
{
    pid_t self = getpid();
    MUST(rt_sigaction, SIGUSR1, NULL, OUT, 8);
    MUST(rt_sigprocmask, SIG_BLOCK, BIT(SIGUSR1), OUT, 8);
    MUST(sigaltstack, NULL, OUT);
    MUST(kill, self, SIGUSR1);
    MUST(rt_sigpending, OUT, 8);
    MUST(rt_sigtimedwait, BIT(SIGUSR1), OUT, SECOND, 8);
    MUST(tkill, self, SIGUSR1);
    MUST(tgkill, self, self, SIGUSR1);
    MUST(rt_sigqueueinfo, self, SIGUSR1, WITH(siginfo_t, .si_code = SI_QUEUE));
    MUST(rt_tgsigqueueinfo, self, self, SIGUSR1, WITH(siginfo_t, .si_code = SI_QUEUE));
    MAY(pidfd_send_signal, MAY(pidfd_open, self), SIGUSR1);
    MUST(signalfd, -1, BIT(SIGUSR1), 8);
    MUST(read, MUST(signalfd4, -1, BIT(SIGUSR1), 8), OUT, ROOM);
}

/* Each wait finds that the word has changed, which spares it a thread to wake it. */
static void futexes(void)
{
    enum { WORD = 2 /* FUTEX2_SIZE_U32 */ };
    static int word, other, lock;
    FAILS(EAGAIN, futex, &word, FUTEX_WAIT, 1, SECOND);
    FAILS(EAGAIN, futex, &word, FUTEX_WAIT_BITSET, 1, NULL, NULL, -1);
    MUST(futex, &word, FUTEX_WAKE, 1);
    MUST(futex, &word, FUTEX_WAKE_BITSET, 1, NULL, NULL, -1);
    MUST(futex, &word, FUTEX_REQUEUE, 1, 1, &other);
    MUST(futex, &word, FUTEX_CMP_REQUEUE, 1, 1, &other, 0);
    MUST(futex, &word, FUTEX_WAKE_OP, 1, 1, OUT, FUTEX_OP(FUTEX_OP_SET, 1, FUTEX_OP_CMP_EQ, 0));
    int ways_to_lock[] = {FUTEX_LOCK_PI, FUTEX_TRYLOCK_PI, 13 /* FUTEX_LOCK_PI2 */};
    for (int i = 0; i < COUNT(ways_to_lock); i++)
        if (MAY(futex, &lock, ways_to_lock[i]) == 0)
            MUST(futex, &lock, FUTEX_UNLOCK_PI);
    MAY(futex_waitv, LONGS(1, (long)&word, WORD), 1);
    MAY_NEW(futex_wait, &word, 1, 1, WORD);
    MAY_NEW(futex_wake, &word, 1, 1, WORD);
    MAY_NEW(futex_requeue, LONGS(0, (long)&word, WORD, 0, (long)&other, WORD), 0, 1, 1);
    MUST(get_robust_list, 0, OUT, OUT);
}

static void exercise(void)
{
    pipes();
    events();
    asynchronous();
    clocks();
    interruptions();
    signals();
    futexes();
}
