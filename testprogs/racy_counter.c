/* Four threads update a counter and a hash chain with no synchronisation. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

enum { THREADS = 4 };

static long steps = 500000;
static volatile uint64_t counter, chain;
static pthread_barrier_t start;

static void *worker(void *arg)
{
    pthread_barrier_wait(&start);
    for (long i = 0, end = steps; i < end; i++) {
        counter = counter + 1;
        chain = chain * 1099511628211u + (uintptr_t)arg;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        steps = atol(argv[1]);
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, worker, (void *)(i + 1)) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(counter >= 2 && counter <= (uint64_t)(THREADS * steps));
    printf("counter %lu chain %016lx\n", counter, chain);
    return 0;
}
