/* Threads of several processes write to standard output at once; a replay keeps their order. */
#include "support.h"

enum { PROCESSES = 4, THREADS = 3, LINES = 100 };

static void *chatter(void *unused)
{
    for (int i = 0; i < LINES; i++) {
        SAY("%d.%d line %d", getpid(), gettid(), i);
        if (i % 16 == 0)
            usleep(100);
    }
    return NULL;
}

int main(void)
{
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        if ((children[i] = checked_fork()) != 0)
            continue;
        pthread_t threads[THREADS];
        for (int j = 0; j < THREADS; j++)
            threads[j] = start_thread(chatter, NULL);
        for (int j = 0; j < THREADS; j++)
            join_thread(threads[j]);
        _exit(0);
    }
    chatter(NULL);
    for (int i = 0; i < PROCESSES; i++)
        CHECK(reap(children[i]) == 0);
    return 0;
}
