/* A lock-free stack whose head is a tagged index, popped and pushed by four threads. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "check.h"

enum { THREADS = 4, NODES = 16, STEPS = 50000 };

static struct { atomic_uint next; uint64_t history, uses; } nodes[NODES + 1];
static _Atomic uint64_t head; /* Tag in the high half, index in the low half; 0 is empty. */
static atomic_ulong retries;

static bool replace_head(uint64_t old, uint32_t index)
{
    if (atomic_compare_exchange_strong(&head, &old, ((old >> 32) + 1) << 32 | index))
        return true;
    retries++;
    return false;
}

static void push(uint32_t index)
{
    uint64_t old;
    do {
        old = head;
        nodes[index].next = (uint32_t)old;
    } while (!replace_head(old, index));
}

static uint32_t pop(void)
{
    uint64_t old;
    do
        old = head;
    while ((uint32_t)old && !replace_head(old, nodes[(uint32_t)old].next));
    return (uint32_t)old;
}

static void *worker(void *arg)
{
    for (int i = 0; i < STEPS; i++) {
        uint32_t index = pop();
        CHECK(index != 0);
        nodes[index].history = nodes[index].history * 31 + (uintptr_t)arg;
        nodes[index].uses++;
        push(index);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (int i = 1; i <= NODES; i++)
        push(i);
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, worker, (void *)(i + 1)) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);

    uint64_t digest = 0, uses = 0;
    for (int i = 0; i < NODES; i++) {
        uint32_t index = pop();
        CHECK(index != 0);
        digest = digest * 131 + nodes[index].history;
        uses += nodes[index].uses;
    }
    CHECK(pop() == 0 && uses == THREADS * STEPS);
    printf("digest %016lx retries %lu\n", digest, atomic_load(&retries));
    return 0;
}
