/* Processes exclude each other with plain and priority-inheriting mutexes in a shared mapping. */
#include "race.h"

enum { STEPS = 300 };

static struct { pthread_mutex_t mutex; volatile int count; } *shared;

static uint64_t count(int id)
{
    uint64_t seen = 0;
    for (int step = 0; step < STEPS; step++) {
        CHECK(pthread_mutex_lock(&shared->mutex) == 0);
        int before = shared->count;
        if (step % 100 == 0)
            usleep(100); /* Sends the others into the kernel. */
        shared->count = before + 1;
        CHECK(pthread_mutex_unlock(&shared->mutex) == 0);
        seen = fold(seen, before);
    }
    return seen;
}

int main(void)
{
    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setprotocol(&kind, protocol);
        shared = map_shared(1, RW, -1);
        CHECK(pthread_mutex_init(&shared->mutex, &kind) == 0);
        race_processes(protocol == PTHREAD_PRIO_NONE ? "plain" : "inheriting", count);
        CHECK(shared->count == RACERS * STEPS);
    }
    return 0;
}
