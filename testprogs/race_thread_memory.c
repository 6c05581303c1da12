/* Threads write to each other's stack and thread-local storage, which their owners reach through
 * rsp and fs. */
/* build: -mno-red-zone */
#include "race.h"

enum { STEPS = 10000 };

static __thread volatile uint64_t local;
static struct { volatile uint64_t *local, *stack; } exposed[RACERS];
static atomic_int published, finished;

static uint64_t intrude(int id)
{
    volatile uint64_t slot = 0;
    uint64_t seen = 0;
    int neighbour = (id + 1) % RACERS;
    exposed[id].local = &local;
    exposed[id].stack = &slot;
    meet(&published, RACERS);
    for (int step = 0; step < STEPS; step++) {
        uint64_t popped;
        *exposed[neighbour].local += 1;
        *exposed[neighbour].stack += 1;
        local = local + 1;
        slot = slot + 1;
        __asm__ volatile("pushq %1; pop %0" : "=r"(popped) : "m"(slot));
        seen = fold(fold(seen, local), popped);
    }
    meet(&finished, RACERS);
    CHECK(local > 0 && local <= 2 * STEPS && slot > 0 && slot <= 2 * STEPS);
    return seen;
}

int main(void)
{
    race_threads("stack and thread-local storage", intrude);
    CHECK(local == 0);
    return 0;
}
