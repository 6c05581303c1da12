/* A process exits, or is killed, while it holds a robust mutex that another one wants. */
#include "race.h"

static struct { pthread_mutex_t mutex; volatile uint64_t note; } *shared;

static void *kill_soon(void *victim)
{
    usleep(2000);
    CHECK(kill((intptr_t)victim, SIGKILL) == 0);
    return NULL;
}

static void recover(int protocol, bool killed)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setprotocol(&kind, protocol);
    shared = map_shared(1, RW, -1);
    CHECK(pthread_mutex_init(&shared->mutex, &kind) == 0);
    pid_t owner = checked_fork();
    if (owner == 0) {
        CHECK(pthread_mutex_lock(&shared->mutex) == 0);
        shared->note = entropy() | 1;
        if (killed)
            sleep_forever(NULL);
        usleep(2000);
        _exit(0);
    }
    while (!shared->note)
        usleep(50);
    pthread_t killer = killed ? start_thread(kill_soon, (void *)(intptr_t)owner) : 0;
    CHECK(pthread_mutex_lock(&shared->mutex) == EOWNERDEAD);
    CHECK(pthread_mutex_consistent(&shared->mutex) == 0);
    CHECK(pthread_mutex_unlock(&shared->mutex) == 0);
    CHECK(pthread_mutex_trylock(&shared->mutex) == 0 && pthread_mutex_unlock(&shared->mutex) == 0);
    if (killed)
        join_thread(killer);
    CHECK(reap(owner) == (killed ? SIGKILL : 0));
    SAY("recovered %016lx", shared->note);
}

int main(void)
{
    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        recover(protocol, false);
        recover(protocol, true);
    }
    return 0;
}
