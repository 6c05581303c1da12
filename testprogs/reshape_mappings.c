/* Each form of mremap, MAP_FIXED across mappings, and calls that fail half-way. */
#include "support.h"

enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, MOVE_TO = MREMAP_MAYMOVE | MREMAP_FIXED };

static bool is_mapped(char *page)
{
    return mincore(page, PAGE, &(unsigned char){0}) == 0;
}

int main(void)
{
    char *area = map_pages(16, RW), *target = map_pages(8, PROT_NONE);
    for (int i = 0; i < 16; i++)
        memset(area + i * PAGE, i + 1, PAGE);
    CHECK(mremap(area, 16 * PAGE, 8 * PAGE, 0) == area && !is_mapped(area + 8 * PAGE));
    CHECK(mremap(area, 8 * PAGE, 10 * PAGE, 0) == area && area[9 * PAGE] == 0);
    CHECK_FAILS(mremap(area, PAGE, 2 * PAGE, 0), ENOMEM);
    CHECK(mremap(area + 2 * PAGE, 2 * PAGE, 3 * PAGE, MOVE_TO, target) == target);
    CHECK(target[0] == 3 && target[PAGE] == 4 && !target[2 * PAGE] && !is_mapped(area + 2 * PAGE));

    /* mprotect changes the pages before a hole, and then fails. */
    CHECK(mprotect(area, 2 * PAGE, PROT_NONE) == 0);
    CHECK_FAILS(mprotect(area, 5 * PAGE, RW), ENOMEM);
    CHECK(++area[0] == 2);

    CHECK(mmap(area + PAGE, 4 * PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == area + PAGE);
    CHECK(all_bytes_are(area + PAGE, 4 * PAGE, 0) && area[5 * PAGE] == 6);
    CHECK_FAILS(mmap(area, PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    CHECK_FAILS(munmap(area + 1, PAGE), EINVAL);

    char *moved = (char *)syscall(SYS_mremap, area, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0);
    CHECK(moved == MAP_FAILED ? errno == EINVAL : moved[0] == 2 && area[0] == 0);

    /* Growing a file mapping shows more of the file. */
    int file = scratch_file();
    CHECK(pwrite(file, "far", 3, 5 * PAGE) == 3);
    char *view = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, PAGE);
    CHECK(close(file) == 0 && (view = mremap(view, PAGE, 5 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    CHECK(strcmp(view + 4 * PAGE, "far") == 0);

    size_t vast_size = 64ul << 30;
    char *vast = mmap(NULL, vast_size, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(vast != MAP_FAILED && mprotect(vast + vast_size / 2, PAGE, RW) == 0);
    vast[vast_size / 2] = 1;
    SAY("%p %p %p %p", area, moved, view, vast);
    return 0;
}
