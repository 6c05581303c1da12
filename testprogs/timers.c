/* timerfd, eventfd, and POSIX timers that signal a thread, start one, or count processor time. */
/* build: -lrt */
#include "support.h"
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <sys/times.h>

static const struct itimerspec once = {.it_value.tv_nsec = 1000000};
static volatile int fired;

static void on_timer(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_code == SI_TIMER);
    fired = info->si_value.sival_int;
}

static void notify(union sigval events)
{
    CHECK(gettid() != getpid() && eventfd_write(events.sival_int, 5) == 0);
}

static void start_timer(clockid_t clock, struct sigevent event)
{
    timer_t timer;
    struct itimerspec left;
    CHECK(timer_create(clock, &event, &timer) == 0 && timer_settime(timer, 0, &once, NULL) == 0);
    CHECK(timer_gettime(timer, &left) == 0);
    SAY("%ld ns left", left.it_value.tv_nsec);
}

int main(void)
{
    uint64_t count;
    struct itimerspec old, periodic = {{0, 100000}, {0, 100000}};
    int ticker = timerfd_create(CLOCK_MONOTONIC, 0), events = eventfd(0, 0);
    CHECK(timerfd_settime(ticker, 0, &periodic, NULL) == 0 && usleep(2000) == 0);
    CHECK(read(ticker, &count, sizeof count) == sizeof count && count > 0);
    CHECK(timerfd_settime(ticker, 0, &once, &old) == 0 && old.it_interval.tv_nsec == 100000);
    SAY("%lu expirations", count);

    handle(SIGUSR1, on_timer, SA_RESTART);
    start_timer(CLOCK_MONOTONIC, (struct sigevent){.sigev_notify = SIGEV_THREAD_ID,
        .sigev_signo = SIGUSR1, .sigev_value = {1}, ._sigev_un._tid = gettid()});
    for (count = 0; fired != 1; count++) {}
    start_timer(CLOCK_PROCESS_CPUTIME_ID, (struct sigevent){.sigev_notify = SIGEV_SIGNAL,
        .sigev_signo = SIGUSR1, .sigev_value = {2}});
    for (; fired != 2; count++) {}
    struct tms used;
    struct rusage usage;
    CHECK(times(&used) != -1 && getrusage(RUSAGE_SELF, &usage) == 0);
    SAY("%lu laps, %ld ticks, %ld faults", count, used.tms_utime, usage.ru_minflt);

    start_timer(CLOCK_REALTIME, (struct sigevent){.sigev_notify = SIGEV_THREAD,
        .sigev_notify_function = notify, .sigev_value = {events}});
    CHECK(eventfd_read(events, &count) == 0 && count == 5);
    return 0;
}
