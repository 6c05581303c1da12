/* Three producers and two consumers share a bounded queue; the output is the order of service. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#include "check.h"

enum { PRODUCERS = 3, CONSUMERS = 2, ITEMS = 600, SLOTS = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t not_full = PTHREAD_COND_INITIALIZER, not_empty = PTHREAD_COND_INITIALIZER;
static int queue[SLOTS], added, taken, expected[PRODUCERS];
static uint64_t order, waits;

static void *produce(void *arg)
{
    for (int i = 0; i < ITEMS; i++) {
        pthread_mutex_lock(&lock);
        for (; added - taken == SLOTS; waits++)
            pthread_cond_wait(&not_full, &lock);
        queue[added++ % SLOTS] = (intptr_t)arg * ITEMS + i;
        pthread_cond_signal(&not_empty);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static void *consume(void *arg)
{
    for (int i = 0; i < PRODUCERS * ITEMS / CONSUMERS; i++) {
        pthread_mutex_lock(&lock);
        for (; added == taken; waits++)
            pthread_cond_wait(&not_empty, &lock);
        int item = queue[taken++ % SLOTS];
        CHECK(item % ITEMS == expected[item / ITEMS]++);
        order = order * 1000003 + item * 8 + (intptr_t)arg;
        pthread_cond_signal(&not_full);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[PRODUCERS + CONSUMERS];
    for (intptr_t i = 0; i < PRODUCERS + CONSUMERS; i++)
        CHECK(pthread_create(&threads[i], NULL, i < PRODUCERS ? produce : consume, (void *)i) == 0);
    for (int i = 0; i < PRODUCERS + CONSUMERS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(taken == PRODUCERS * ITEMS);
    printf("order %016lx waits %lu\n", order, waits);
    return 0;
}
