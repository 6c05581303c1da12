/* Signals strike all around a run of quick calls. None of those may be lost or made twice. */
#include "support.h"

static volatile long signals;

static void count(int number, siginfo_t *info, void *context)
{
    signals++;
}

int main(void)
{
    int channel[2], file = scratch_file();
    CHECK(pipe2(channel, O_NONBLOCK) == 0);
    handle(SIGALRM, count, 0);
    alarm_every(250);
    long laps = 0;
    for (long echo; signals < 400; laps++) {
        CHECK(write(channel[1], &laps, sizeof laps) == sizeof laps);
        CHECK(read(channel[0], &echo, sizeof echo) == sizeof echo && echo == laps);
        CHECK_FAILS(read(channel[0], &echo, sizeof echo), EAGAIN);
        CHECK(lseek(file, 1, SEEK_CUR) == laps + 1 && nanoseconds() > 0);
    }
    alarm_every(0);
    SAY("%ld laps", laps);
    return 0;
}
