/* A shared mapping stays shared when mremap grows, moves, duplicates and shrinks it. */
#include "race.h"

/* A child writes to each page, and this process must see it. */
static void check_shared(volatile uint64_t *words, int pages)
{
    uint64_t value = entropy();
    pid_t child = checked_fork();
    if (child == 0) {
        for (int page = 0; page < pages; page++)
            words[page * PAGE / 8] = value + page;
        _exit(0);
    }
    CHECK(reap(child) == 0);
    for (int page = 0; page < pages; page++)
        CHECK(words[page * PAGE / 8] == value + page);
    SAY("%d pages at %p hold %016lx", pages, words, value);
}

int main(void)
{
    void *first = map_shared(1, RW, sized_file(4)), *target = map_pages(4, PROT_NONE);
    check_shared(first, 1);
    void *grown = mremap(first, PAGE, 4 * PAGE, MREMAP_MAYMOVE);
    CHECK(grown != MAP_FAILED);
    check_shared(grown, 4);
    CHECK(mremap(grown, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    check_shared(target, 4);
    void *twin = mremap(target, 0, 4 * PAGE, MREMAP_MAYMOVE);
    CHECK(twin != MAP_FAILED && twin != target);
    check_shared(twin, 4);
    CHECK(memcmp(twin, target, 4 * PAGE) == 0);
    CHECK(mremap(target, 4 * PAGE, 2 * PAGE, 0) == target);
    check_shared(target, 2);
    CHECK(memcmp(twin, target, 2 * PAGE) == 0);
    return 0;
}
