/* The program stops itself, and its child continues it. */
#include "support.h"

static volatile pid_t continued_by;

static void on_continue(int number, siginfo_t *info, void *context)
{
    continued_by = info->si_pid;
}

int main(void)
{
    int channel[2];
    CHECK(pipe(channel) == 0);
    handle(SIGCONT, on_continue, SA_RESTART);
    pid_t child = checked_fork();
    if (child == 0) {
        /* It cannot know when the stop has begun, so it tries until the pipe closes. */
        close(channel[1]);
        while (poll(&(struct pollfd){channel[0], POLLIN}, 1, 5) == 0)
            CHECK(kill(getppid(), SIGCONT) == 0);
        _exit(0);
    }
    for (int round = 0; round < 3; round++) {
        continued_by = 0;
        CHECK(raise(SIGSTOP) == 0 && continued_by == child);
    }
    CHECK(close(channel[1]) == 0 && reap(child) == 0);
    SAY("continued by %d", continued_by);
    return 0;
}
