/* One thread maps, unmaps, protects and discards a page that the others are touching. */
#include "race.h"

enum { ROUNDS = 25, TOUCHES = 20000 };

static char *page;
static atomic_bool finished;
static __thread sigjmp_buf retry;

static void on_fault(int number, siginfo_t *info, void *context)
{
    CHECK((size_t)((char *)info->si_addr - page) < PAGE);
    siglongjmp(retry, info->si_code);
}

static uint64_t reshape(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(mprotect(page, PAGE, PROT_READ) == 0);
        CHECK(mprotect(page, PAGE, PROT_NONE) == 0);
        CHECK(mprotect(page, PAGE, RW) == 0);
        CHECK(madvise(page, PAGE, MADV_DONTNEED) == 0);
        CHECK(mmap(page, PAGE, RW, flags, -1, 0) == page);
        CHECK(munmap(page, PAGE) == 0);
        CHECK(mmap(page, PAGE, RW, flags, -1, 0) == page);
    }
    finished = true;
    return 0;
}

static uint64_t touch(int id)
{
    if (id == 0)
        return reshape();
    volatile uint64_t seen = 0, touches = 0, *counter = (uint64_t *)page;
    switch (sigsetjmp(retry, 1)) {
    case SEGV_MAPERR:
        seen = fold(seen, -1);
        break;
    case SEGV_ACCERR:
        seen = fold(seen, -2);
        break;
    }
    /* A fault costs far more than a touch, so it uses up more of the allowance. */
    for (touches += 100; !finished && touches < ROUNDS * TOUCHES; touches++) {
        uint64_t count = *counter;
        CHECK(count < RACERS * ROUNDS * TOUCHES);
        *counter = count + 1;
        seen = fold(seen, count);
    }
    return seen;
}

int main(void)
{
    /* The hole that munmap leaves is too small for the stack of a thread. */
    page = map_pages(3, RW) + PAGE;
    handle(SIGSEGV, on_fault, 0);
    race_threads("mappings", touch);
    return 0;
}
