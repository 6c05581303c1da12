/* Two threads pass a turn back and forth by spinning on a flag, with no system call. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "check.h"

enum { ROUNDS = 10 };

static atomic_int turn;
static int baton;
static unsigned long spins[2][ROUNDS];

static void *player(void *arg)
{
    int me = (intptr_t)arg;
    for (int round = 0; round < ROUNDS; round++) {
        unsigned long count = 0;
        while (atomic_load_explicit(&turn, memory_order_acquire) != me)
            count++;
        spins[me][round] = count;
        CHECK(baton++ == 2 * round + me);
        atomic_store_explicit(&turn, !me, memory_order_release);
    }
    return NULL;
}

int main(void)
{
    pthread_t other;
    CHECK(pthread_create(&other, NULL, player, (void *)1) == 0);
    player((void *)0);
    CHECK(pthread_join(other, NULL) == 0);
    for (int round = 0; round < ROUNDS; round++)
        printf("round %d spins %lu %lu\n", round, spins[0][round], spins[1][round]);
    return 0;
}
