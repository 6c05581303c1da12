/* A call that fails in the middle of its range keeps what it did to the start. */
#include "support.h"

int main(void)
{
    char *pages = memset(map_pages(5, RW), 7, 5 * PAGE);
    CHECK(mlock(pages + 3 * PAGE, PAGE) == 0 || errno == EPERM || errno == ENOMEM);
    int dropped = madvise(pages, 5 * PAGE, MADV_DONTNEED);
    CHECK(all_bytes_are(pages, 3 * PAGE, 0));
    CHECK(all_bytes_are(pages + 3 * PAGE, 2 * PAGE, dropped == 0 ? 0 : 7));

    /* Only anonymous memory can be wiped, and a read-only file cannot be shared writably. */
    int file = open("/proc/self/exe", O_RDONLY);
    char *mixed = memset(map_pages(4, RW), 9, 4 * PAGE), *view = mixed + 2 * PAGE;
    CHECK(mmap(view, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == view);
    CHECK_FAILS(madvise(mixed, 4 * PAGE, MADV_WIPEONFORK), EINVAL);
    pid_t child = checked_fork();
    if (child == 0)
        _exit(mixed[0] + mixed[PAGE] + mixed[3 * PAGE]);
    CHECK(reap(child) == W_EXITCODE(9, 0));

    CHECK(mprotect(mixed, 2 * PAGE, PROT_READ) == 0);
    CHECK_FAILS(mprotect(mixed, 4 * PAGE, RWX), EACCES);
    int value = (int)entropy();
    CHECK(emit_constant(mixed + PAGE, value)() == value);

    /* A range that wraps around is refused before anything is done. */
    CHECK_FAILS(madvise(mixed, -(size_t)PAGE, MADV_DONTNEED), EINVAL);
    CHECK(mixed[0] == 9);
    SAY("%x", value);
    return 0;
}
