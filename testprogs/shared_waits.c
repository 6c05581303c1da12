/* Processes take turns through semaphores and a condition variable in a shared mapping. */
#include "race.h"
#include <semaphore.h>

enum { ROUNDS = 20 };

static struct {
    sem_t batons[RACERS];
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    int turn;
    uint64_t message;
} *shared;

static uint64_t take_turn(int id, uint64_t seen)
{
    CHECK(shared->turn++ % RACERS == id);
    return shared->message = fold(seen, shared->message ^ entropy());
}

static uint64_t pass_baton(int id)
{
    uint64_t seen = 0;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(sem_wait(&shared->batons[id]) == 0);
        seen = take_turn(id, seen);
        CHECK(sem_post(&shared->batons[(id + 1) % RACERS]) == 0);
    }
    return seen;
}

static uint64_t await_turn(int id)
{
    uint64_t seen = 0;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(pthread_mutex_lock(&shared->mutex) == 0);
        while (shared->turn % RACERS != id)
            CHECK(pthread_cond_wait(&shared->changed, &shared->mutex) == 0);
        seen = take_turn(id, seen);
        CHECK(pthread_cond_broadcast(&shared->changed) == 0);
        CHECK(pthread_mutex_unlock(&shared->mutex) == 0);
    }
    return seen;
}

int main(void)
{
    pthread_mutexattr_t mutex_kind;
    pthread_condattr_t condition_kind;
    pthread_mutexattr_init(&mutex_kind);
    pthread_mutexattr_setpshared(&mutex_kind, PTHREAD_PROCESS_SHARED);
    pthread_condattr_init(&condition_kind);
    pthread_condattr_setpshared(&condition_kind, PTHREAD_PROCESS_SHARED);
    shared = map_shared(1, RW, -1);
    CHECK(pthread_mutex_init(&shared->mutex, &mutex_kind) == 0);
    CHECK(pthread_cond_init(&shared->changed, &condition_kind) == 0);
    for (int id = 0; id < RACERS; id++)
        CHECK(sem_init(&shared->batons[id], 1, id == 0) == 0);
    race_processes("semaphores", pass_baton);
    race_processes("condition", await_turn);
    CHECK(shared->turn == 2 * RACERS * ROUNDS);
    return 0;
}
