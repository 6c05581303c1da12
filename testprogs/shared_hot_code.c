/* The same few instructions use shared memory often enough to be specialised for it, and then meet
 * private memory, holes, other writers and the end of a file. */
#include "race.h"

enum { ROUNDS = 50, FLIPS = 20000 };

typedef uint64_t pair __attribute__((vector_size(16)));

#define ONE_COPY __attribute__((noinline)) static
ONE_COPY uint64_t load(void *at) { return *(volatile uint64_t *)at; }
ONE_COPY void store(void *at, uint64_t value) { *(volatile uint64_t *)at = value; }
ONE_COPY void update(void *at) { __asm__ volatile("addq $3, (%0)" ::"r"(at) : "memory", "cc"); }

static void exercise(char *at)
{
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t value = entropy();
        store(at, value);
        update(at);
        CHECK(load(at) == value + 3);
    }
}

static sigjmp_buf after_fault;

static void leave(int number, siginfo_t *info, void *context)
{
    siglongjmp(after_fault, number);
}

#define CHECK_RAISES(number, action)                                                               \
    do {                                                                                           \
        int raised = sigsetjmp(after_fault, 1);                                                    \
        if (!raised)                                                                               \
            action;                                                                                \
        CHECK(raised == number);                                                                   \
    } while (0)

static void faults(void)
{
    int fd = sized_file(2);
    char *page = map_shared(2, RW, fd);
    handle(SIGSEGV, leave, 0);
    handle(SIGBUS, leave, 0);
    exercise(page + PAGE - 3);
    exercise(page);

    uint64_t before = load(page);
    CHECK(mprotect(page, PAGE, PROT_READ) == 0);
    CHECK_RAISES(SIGSEGV, store(page, 1));
    CHECK_RAISES(SIGSEGV, update(page));
    CHECK(load(page) == before && mprotect(page, PAGE, RW) == 0);

    CHECK(ftruncate(fd, 0) == 0);
    CHECK_RAISES(SIGBUS, load(page));
    CHECK_RAISES(SIGBUS, store(page, 1));
    CHECK_RAISES(SIGBUS, update(page));
    CHECK(ftruncate(fd, PAGE) == 0 && load(page) == 0);
    CHECK(munmap(page, 2 * PAGE) == 0);
    CHECK_RAISES(SIGSEGV, store(page, 1));
}

/* Two addresses that a recorder may confuse are each private and shared by turns. */
static void aliases(void)
{
    const size_t far = 1ul << 32;
    char *base = mmap(NULL, far + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED);
    for (int turn = 0; turn < 8; turn++) {
        char *page = base + turn % 2 * far;
        int kind = turn / 2 % 2 ? MAP_PRIVATE : MAP_SHARED;
        CHECK(mmap(page, PAGE, RW, kind | MAP_FIXED | MAP_ANONYMOUS, -1, 0) == page);
        CHECK(load(page) == 0);
        if (turn > 0)
            exercise(base + far - (page - base));
        exercise(page);
    }
    SAY("aliases %016lx %016lx", load(base), load(base + far));
}

static volatile pair *flipped;
static bool pairs_are_atomic;

static uint64_t flip_or_watch(int id)
{
    uint64_t seen = 0;
    for (uint64_t flip = 0; flip < FLIPS; flip++) {
        if (id == 0) {
            *flipped = (pair){flip % 2, flip % 2};
            update((char *)flipped + 64);
        } else {
            pair both = *flipped;
            __asm__("" : "+x"(both));
            CHECK(both[0] == both[1] || !pairs_are_atomic);
            seen = fold(seen, both[0] + load((char *)flipped + 64));
        }
    }
    return seen;
}

int main(void)
{
    faults();
    aliases();
    pairs_are_atomic = cpu_has("avx");
    flipped = map_shared(1, RW, -1);
    race_processes("processes", flip_or_watch);
    race_threads("threads", flip_or_watch);
    CHECK(load((char *)flipped + 64) == 2 * 3 * FLIPS);
    return 0;
}
