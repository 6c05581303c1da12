/* A signal that arrives just before a blocking read must run its handler, which is the only
 * thing that can end the read. Random delays sweep it across the entry to the call. */
#include "support.h"

static int channel[2];

static void feed(int number, siginfo_t *info, void *context)
{
    CHECK(write(channel[1], "x", 1) == 1);
}

int main(void)
{
    CHECK(pipe(channel) == 0);
    long interruptions = 0;
    for (int round = 0; round < 400; round++) {
        char byte;
        long spins = entropy() % 40000;
        handle(SIGALRM, feed, round % 2 ? SA_RESTART : 0);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 15}, NULL);
        for (volatile long i = 0; i < spins; i++) {}
        for (; read(channel[0], &byte, 1) != 1; interruptions++)
            CHECK(errno == EINTR && round % 2 == 0);
    }
    SAY("%d was interrupted %ld times", getpid(), interruptions);
    return 0;
}
