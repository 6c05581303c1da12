/* 500 short-lived threads in waves: stack reuse, fresh TLS, key destructors and join values. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "check.h"

enum { WAVES = 25, WIDTH = 20 };

static __thread int fresh = 42;
static pthread_key_t key;
static atomic_int tickets, destructors;

static void on_thread_exit(void *value)
{
    CHECK(value == &fresh);
    destructors++;
}

static void *worker(void *arg)
{
    CHECK(fresh++ == 42 && pthread_setspecific(key, &fresh) == 0);
    intptr_t ticket = tickets++;
    if ((intptr_t)arg % 2)
        pthread_exit((void *)ticket);
    return (void *)ticket;
}

int main(void)
{
    uint64_t order = 0, sum = 0;
    CHECK(pthread_key_create(&key, on_thread_exit) == 0);
    for (int wave = 0; wave < WAVES; wave++) {
        pthread_t threads[WIDTH];
        for (intptr_t i = 0; i < WIDTH; i++)
            CHECK(pthread_create(&threads[i], NULL, worker, (void *)i) == 0);
        for (int i = 0; i < WIDTH; i++) {
            void *ticket;
            CHECK(pthread_join(threads[i], &ticket) == 0);
            order = order * 509 + (uintptr_t)ticket;
            sum += (uintptr_t)ticket;
        }
    }
    CHECK(destructors == WAVES * WIDTH && sum == WAVES * WIDTH * (WAVES * WIDTH - 1) / 2);
    printf("order %016lx\n", order);
    return 0;
}
