/* Threads contend for a priority-inheritance mutex, whose futex word the kernel writes. */
#include "support.h"

enum { THREADS = 3, ROUNDS = 40 };

static pthread_mutex_t mutex;
static volatile uint64_t entries, order;

static void *contend(void *unused)
{
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(pthread_mutex_lock(&mutex) == 0);
        uint64_t seen = entries;
        if (i % 8 == 0)
            usleep(200);
        entries = seen + 1;
        order = order * 31 + gettid();
        CHECK(pthread_mutex_unlock(&mutex) == 0);
    }
    return NULL;
}

static void *give_up(void *unused)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    CHECK(pthread_mutex_trylock(&mutex) == EBUSY);
    CHECK(pthread_mutex_timedlock(&mutex, &now) == ETIMEDOUT);
    return NULL;
}

int main(void)
{
    pthread_mutexattr_t inherit;
    pthread_t threads[THREADS];
    pthread_mutexattr_init(&inherit);
    pthread_mutexattr_setprotocol(&inherit, PTHREAD_PRIO_INHERIT);
    CHECK(pthread_mutex_init(&mutex, &inherit) == 0 && pthread_mutex_lock(&mutex) == 0);
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(contend, NULL);
    join_thread(start_thread(give_up, NULL));
    CHECK(pthread_mutex_unlock(&mutex) == 0);
    for (int i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    CHECK(entries == THREADS * ROUNDS);
    SAY("order %016lx", order);
    return 0;
}
