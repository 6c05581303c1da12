/* With its offset in a register, a bit instruction reaches pages away from its operand. */
#include "race.h"

enum { PAGES = 9, BITS = 4096 };

static char *pages;
static atomic_int claimed;

/* Each racer names the same bit from a base of its own, which it never accesses. */
#define BIT(instruction, id, bit) ({ \
    char *base = pages + (id) * 4 * PAGE; \
    bool was_set; \
    __asm__ volatile(instruction " %2, (%1)" : "=@ccc"(was_set) \
                     : "r"(base), "r"((bit) - (base - pages) * 8) : "memory"); \
    was_set; \
})

static uint64_t flip_bits(int id)
{
    uint64_t seen = 0;
    for (long bit = 0; bit < BITS; bit++) {
        long contested = 6 * PAGE * 8 + bit % 200;
        bool won = !BIT("lock btsq", id, 2 * PAGE * 8 + bit);
        claimed += won;
        seen = fold(seen, won);
        seen = fold(seen, BIT("btsq", id, contested));
        seen = fold(seen, BIT("btcq", id, contested + 1));
        seen = fold(seen, BIT("btrq", id, contested + 2));
        seen = fold(seen, BIT("btq", id, contested + 3));
    }
    return seen;
}

int main(void)
{
    pages = map_pages(PAGES, RW);
    race_threads("bits", flip_bits);
    CHECK(claimed == BITS && all_bytes_are(pages + 2 * PAGE, BITS / 8, 0xff));
    CHECK(all_bytes_are(pages, 2 * PAGE, 0));
    return 0;
}
