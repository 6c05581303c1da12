/* vfork suspends only its caller: the child waits for another thread of the parent, changes its
 * own signal state, and then exits, execs or is killed. */
#include "support.h"

static volatile long laps, seen_by_child;

static void *count(void *unused)
{
    for (;;)
        laps++;
    return NULL;
}

__attribute__((noinline)) static int run_child(int ending)
{
    pid_t child = vfork();
    if (child == 0) {
        for (long before = laps; laps == before;) {}
        seen_by_child = laps;
        signal(SIGUSR1, SIG_DFL);
        change_mask(SIG_BLOCK, SIGUSR2);
        if (ending == 1)
            execl("/proc/self/exe", "vfork_threaded", "child", NULL);
        if (ending == 2)
            kill(getpid(), SIGUSR1);
        _exit(3);
    }
    CHECK(child > 0 && raise(SIGUSR1) == 0 && !is_blocked(SIGUSR2));
    SAY("child saw %ld", seen_by_child);
    return reap(child);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return is_blocked(SIGUSR2) ? 4 : 1;
    handle(SIGUSR1, do_nothing, 0);
    start_thread(count, NULL);
    CHECK(run_child(0) == W_EXITCODE(3, 0));
    CHECK(run_child(1) == W_EXITCODE(4, 0));
    CHECK(run_child(2) == W_EXITCODE(0, SIGUSR1));
    return 0;
}
