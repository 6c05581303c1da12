/* One thread only makes calls that cannot block, until another is back from its sleep. */
#include "support.h"

static volatile int is_awake;

static void *sleep_briefly(void *unused)
{
    usleep(2000);
    is_awake = 1;
    return unused;
}

int main(void)
{
    long calls = 0;
    pthread_t sleeper = start_thread(sleep_briefly, NULL);
    while (!is_awake)
        calls += syscall(SYS_getppid) > 0;
    join_thread(sleeper);
    SAY("awake after %ld calls", calls);
    return 0;
}
