/* Two threads fork while a third counts and a fourth sleeps. Each child gets a frozen copy of
 * memory, and can start threads of its own. */
#include "support.h"

static volatile long laps;
static __thread long owner;

static void *count(void *unused)
{
    for (;;)
        laps++;
    return NULL;
}

static void *identity(void *value) { return value; }

static void *fork_children(void *name)
{
    owner = (long)name;
    for (int i = 0; i < 3; i++) {
        pid_t child = checked_fork();
        if (child == 0) {
            long frozen = laps;
            CHECK(gettid() == getpid() && owner == (long)name);
            CHECK(join_thread(start_thread(identity, name)) == name && laps == frozen);
            SAY("child %d of thread %ld saw %ld", getpid(), owner, frozen);
            _exit(i);
        }
        CHECK(reap(child) == W_EXITCODE(i, 0));
    }
    return NULL;
}

int main(void)
{
    start_thread(count, NULL);
    start_thread(sleep_forever, NULL);
    pthread_t other = start_thread(fork_children, (void *)1);
    join_thread(start_thread(fork_children, (void *)2));
    join_thread(other);
    return 0;
}
