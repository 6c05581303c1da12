/* A parent kills a child that is busy in the same address space, and reads what it left. */
#include "support.h"

static volatile long laps;

static int count_forever(void *unused)
{
    for (;;)
        laps = laps + 1;
    return 0;
}

int main(void)
{
    char *stack = map_pages(16, RW) + 16 * PAGE;
    for (int round = 0; round < 8; round++) {
        laps = 0;
        pid_t child = clone(count_forever, stack, CLONE_VM | SIGCHLD, NULL);
        while (laps == 0)
            usleep(100);
        usleep(500);
        CHECK(kill(child, SIGKILL) == 0 && reap(child) == W_EXITCODE(0, SIGKILL));
        SAY("%ld laps", laps);
    }
    return 0;
}
