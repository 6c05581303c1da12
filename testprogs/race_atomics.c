/* Threads race through locked instructions, which must lose nothing, and plain ones, which may. */
#include "race.h"

enum { STEPS = 8000 };

static atomic_ulong added, swapped, token;
static atomic_ushort narrow;
static struct { _Alignas(16) uint64_t low; uint64_t high; } pair;
static volatile union { uint8_t bytes[8]; uint16_t halves[4]; uint64_t whole; } plain;
static uint64_t held[RACERS];

static uint64_t advance_pair(void)
{
    uint64_t low = 0, high = 0;
    for (bool done = false; !done;) {
        __asm__ volatile("lock cmpxchg16b %1"
                         : "=@ccz"(done), "+m"(pair), "+a"(low), "+d"(high)
                         : "b"(low + 1), "c"(high + 3));
        CHECK(high == 3 * low);
    }
    return low;
}

static uint64_t update(int id)
{
    uint64_t seen = 0, mine = id + 1;
    for (int step = 0; step < STEPS; step++) {
        seen = fold(seen, added++);
        narrow++;
        mine = atomic_exchange(&token, mine);
        unsigned long old = swapped;
        while (!atomic_compare_exchange_weak(&swapped, &old, old + 1))
            seen = fold(seen, old);
        seen = fold(seen, advance_pair());
        plain.bytes[step % 8] = mine;
        __asm__ volatile("incw %0" : "+m"(plain.halves[id]) :: "cc");
        seen = fold(seen, plain.whole);
    }
    held[id] = mine;
    return seen;
}

int main(void)
{
    race_threads("atomics", update);
    CHECK(added == RACERS * STEPS && swapped == added && pair.low == added && narrow == added);
    unsigned tokens = 1 << token;
    for (int id = 0; id < RACERS; id++)
        tokens |= 1 << held[id];
    CHECK(tokens == (2 << RACERS) - 1);
    return 0;
}
