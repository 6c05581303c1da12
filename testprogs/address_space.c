/* The address space changes shape: brk, mremap, MADV_DONTNEED and 3 MiB of stack growth. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { PAGE = 4096, DEPTH = 3000 };

static void *deepest;

__attribute__((noinline)) static long descend(int depth)
{
    volatile char frame[1000];
    frame[0] = frame[999] = depth % 100;
    deepest = __builtin_frame_address(0);
    long below = depth > 1 ? descend(depth - 1) : 0;
    return below + (frame[0] == depth % 100 && frame[999] == depth % 100);
}

int main(void)
{
    char *base = sbrk(16 * PAGE);
    CHECK(base != (void *)-1);
    memset(base, 1, 16 * PAGE);
    CHECK(sbrk(-8 * PAGE) == base + 16 * PAGE && sbrk(8 * PAGE) == base + 8 * PAGE);
    CHECK(base[0] == 1 && base[15 * PAGE] == 0);
    printf("brk %p\n", (void *)base);

    size_t size = PAGE;
    char *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(map != MAP_FAILED);
    for (int round = 1; round <= 5; round++, size *= 4) {
        memset(map, round, size);
        map = mremap(map, size, size * 4, MREMAP_MAYMOVE);
        CHECK(map != MAP_FAILED && map[size - 1] == round && map[size] == 0);
        printf("mremap %p\n", (void *)map);
    }
    CHECK(madvise(map + PAGE, PAGE, MADV_DONTNEED) == 0);
    CHECK(map[PAGE - 1] == 5 && map[PAGE] == 0 && map[2 * PAGE] == 5);

    CHECK(descend(DEPTH) == DEPTH);
    printf("deepest %p\n", deepest);
    return 0;
}
