/* Runs a function in a few threads. */
#pragma once
#include "../support.h"

enum { CREW = 3, ROUNDS = 40 };

/* Each thread gets its index. */
static inline void in_threads(int count, void *(*body)(void *))
{
    pthread_t threads[CREW];
    for (intptr_t i = 0; i < count; i++)
        threads[i] = start_thread(body, (void *)i);
    for (int i = 0; i < count; i++)
        join_thread(threads[i]);
}

/* Keeps the compiler from dropping a value, and from merging accesses across it. */
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")
