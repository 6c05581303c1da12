/* What the programs of this folder do between their shared accesses. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "../check.h"

/* Computes for about a microsecond a step, touching no shared memory. */
__attribute__((noinline)) static uint64_t work(uint64_t state, int steps)
{
    for (int i = 0; i < steps * 550; i++)
        state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9u + i;
    /* Stops the compiler from dropping the call, or moving the caller's accesses across it. */
    __asm__ volatile("" : "+r"(state) : : "memory");
    return state;
}
