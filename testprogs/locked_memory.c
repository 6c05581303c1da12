/* mlockall can lock the memory that is mapped after it, but not a child's. */
#include "support.h"

static bool is_locked(void *page)
{
    return madvise(page, PAGE, MADV_DONTNEED) != 0;
}

static bool is_resident(void *page)
{
    unsigned char state;
    CHECK(mincore(page, PAGE, &state) == 0);
    return state & 1;
}

int main(void)
{
    char *earlier = map_pages(1, RW);
    CHECK(mlockall(MCL_FUTURE) == 0);
    char *later = map_pages(1, RW);
    CHECK(is_resident(later) && is_locked(later) && !is_locked(earlier));
    uintptr_t heap = (uintptr_t)sbrk(2 * PAGE);
    CHECK(is_locked((void *)((heap + PAGE - 1) & -PAGE)));

    pid_t child = checked_fork();
    if (child == 0)
        _exit(is_locked(later) || is_locked(map_pages(1, RW)));
    CHECK(reap(child) == 0);

    CHECK(mlockall(MCL_FUTURE | MCL_ONFAULT) == 0);
    char *lazy = map_pages(1, RW);
    CHECK(!is_resident(lazy) && is_locked(lazy));
    CHECK(munlockall() == 0 && !is_locked(later) && !is_locked(map_pages(1, RW)));
    SAY("%d", child);
    return 0;
}
