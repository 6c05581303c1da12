/* Signals interrupt blocking calls: read() fails with EINTR, or resumes under SA_RESTART, and
 * nanosleep() reports the time it had left. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static int channel[2];
static volatile sig_atomic_t ticks, feed_at;

static void on_alarm(int number)
{
    (void)number;
    if (++ticks == feed_at)
        CHECK(write(channel[1], "x", 1) == 1);
}

static void start_ticks(int flags, int feed)
{
    struct sigaction action = {.sa_handler = on_alarm, .sa_flags = flags};
    struct itimerval every = {{0, 3000}, {0, 3000}};
    ticks = 0;
    feed_at = feed;
    CHECK(sigaction(SIGALRM, &action, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &every, NULL) == 0);
}

static void stop_ticks(void)
{
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
}

int main(void)
{
    char byte;
    struct timespec left;
    CHECK(pipe(channel) == 0);

    start_ticks(0, 0);
    CHECK(read(channel[0], &byte, 1) == -1 && errno == EINTR && ticks > 0);
    stop_ticks();

    start_ticks(SA_RESTART, 5);
    CHECK(read(channel[0], &byte, 1) == 1 && byte == 'x' && ticks >= 5);
    stop_ticks();

    start_ticks(SA_RESTART, 0);
    CHECK(nanosleep(&(struct timespec){.tv_sec = 5}, &left) == -1 && errno == EINTR);
    stop_ticks();
    CHECK(left.tv_sec <= 5 && left.tv_sec + left.tv_nsec > 0);
    printf("left %ld.%09ld\n", left.tv_sec, left.tv_nsec);
    return 0;
}
