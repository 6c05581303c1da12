/* One thread's accesses straddle a page boundary, while the others each keep to one side of it. */
#include "race.h"

static char *boundary;

static uint64_t straddle(int id)
{
    uint64_t seen = 0;
    for (int step = 0; step < 20000; step++) {
        char *at = boundary + (id == 0 ? -1 - step % 7 : id == 1 ? -8 : 0);
        uint64_t value = 0x0101010101010101u << id;
        __asm__ volatile("xor %0, (%1); mov (%1), %0" : "+r"(value) : "r"(at) : "memory", "cc");
        CHECK((value & ~0x0707070707070707u) == 0);
        seen = fold(seen, value);
    }
    return seen;
}

int main(void)
{
    boundary = map_pages(2, RW) + PAGE;
    race_threads("unaligned", straddle);
    CHECK(boundary[-9] == 0 && boundary[8] == 0);
    return 0;
}
