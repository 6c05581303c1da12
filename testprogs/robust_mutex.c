/* The kernel marks the robust mutexes of a thread that dies, and wakes a waiter. */
#include "support.h"

static pthread_mutex_t mutexes[3];
static volatile pid_t holder;

static void *die_holding_all(void *unused)
{
    for (int i = 0; i < COUNT(mutexes); i++)
        CHECK(pthread_mutex_lock(&mutexes[i]) == 0);
    holder = gettid();
    usleep(3000);
    return NULL;
}

int main(void)
{
    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        pthread_mutexattr_t robust;
        pthread_mutexattr_init(&robust);
        pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
        pthread_mutexattr_setprotocol(&robust, protocol);
        for (int i = 0; i < COUNT(mutexes); i++)
            CHECK(pthread_mutex_init(&mutexes[i], &robust) == 0);
        holder = 0;
        pthread_t thread = start_thread(die_holding_all, NULL);
        while (!holder)
            sched_yield();
        for (int i = 0; i < COUNT(mutexes); i++) {
            CHECK(pthread_mutex_lock(&mutexes[i]) == EOWNERDEAD);
            CHECK(pthread_mutex_consistent(&mutexes[i]) == 0);
            CHECK(pthread_mutex_unlock(&mutexes[i]) == 0);
        }
        join_thread(thread);
        SAY("recovered from %d", holder);
    }
    return 0;
}
