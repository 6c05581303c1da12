/* Advice that changes what memory holds, in this process or in a child. */
#include "support.h"

int main(void)
{
    char *kept = memset(map_pages(3, RW), 7, 3 * PAGE), *absent = kept + PAGE, *wiped = absent + PAGE;
    CHECK(madvise(absent, PAGE, MADV_DONTFORK) == 0 && madvise(wiped, PAGE, MADV_WIPEONFORK) == 0);
    pid_t child = checked_fork();
    if (child == 0) {
        CHECK(*kept == 7 && all_bytes_are(wiped, PAGE, 0));
        _exit(*(volatile char *)absent);
    }
    CHECK(WTERMSIG(reap(child)) == SIGSEGV && all_bytes_are(kept, 3 * PAGE, 7));
    CHECK(madvise(absent, PAGE, MADV_DOFORK) == 0 && madvise(wiped, PAGE, MADV_KEEPONFORK) == 0);
    if ((child = checked_fork()) == 0)
        _exit(*absent + *wiped);
    CHECK(reap(child) == W_EXITCODE(14, 0));

    /* A private file page goes back to the file's contents, not to zero. */
    int file = scratch_file();
    uint64_t value = entropy();
    CHECK(pwrite(file, &value, 8, 0) == 8 && pwrite(file, &value, 8, PAGE) == 8);
    volatile uint64_t *view = mmap(NULL, 2 * PAGE, RW, MAP_PRIVATE, file, 0);
    view[0] = view[PAGE / 8] = 1;
    CHECK(madvise((void *)view, PAGE, MADV_DONTNEED) == 0 && view[0] == value && view[PAGE / 8] == 1);

    CHECK(madvise(kept, PAGE, MADV_FREE) == 0);
    CHECK_FAILS(madvise((void *)view, PAGE, MADV_FREE), EINVAL);
    SAY("%016lx, freed page holds %d", view[0], *kept);
    return 0;
}
