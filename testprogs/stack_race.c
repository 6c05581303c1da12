/* A thread races with main on a variable in main's stack frame, which main reaches through rsp. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#include "check.h"

enum { STEPS = 1000000 };

struct frame { volatile uint64_t value; volatile int started, finished; };

static void *intruder(void *arg)
{
    struct frame *frame = arg;
    frame->started = 1;
    for (int i = 0; i < STEPS; i++)
        frame->value = frame->value + 2;
    frame->finished = 1;
    return NULL;
}

int main(void)
{
    struct frame local = {0};
    pthread_t thread;
    uint64_t digest = 0, steps = 0;
    CHECK(pthread_create(&thread, NULL, intruder, &local) == 0);
    while (!local.started)
        digest++;
    for (; steps < STEPS || !local.finished; steps++) {
        uint64_t seen = local.value;
        digest = digest * 33 + seen;
        local.value = seen + 4;
    }
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(local.value % 2 == 0 && local.value <= 2 * STEPS + 4 * steps);
    printf("value %lu digest %016lx\n", local.value, digest);
    return 0;
}
