/* A write barrier: the SIGSEGV handler notes the page, unprotects it and resumes the store. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "check.h"

enum { PAGE = 4096, PAGES = 32, ROUNDS = 8, STORES = 40 };

static char *heap;
static volatile uint32_t dirty;
static volatile uint64_t digest;

static void on_fault(int number, siginfo_t *info, void *context)
{
    size_t offset = (char *)info->si_addr - heap, page = offset / PAGE;
    (void)context;
    CHECK(number == SIGSEGV && info->si_code == SEGV_ACCERR && page < PAGES);
    CHECK(!(dirty >> page & 1));
    dirty |= 1u << page;
    digest = digest * 8191 + offset;
    CHECK(mprotect(heap + page * PAGE, PAGE, PROT_READ | PROT_WRITE) == 0);
}

int main(void)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
    heap = mmap(NULL, PAGES * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(heap != MAP_FAILED);
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t offsets[STORES], touched = 0;
        CHECK(getrandom(offsets, sizeof offsets, 0) == sizeof offsets);
        CHECK(mprotect(heap, PAGES * PAGE, PROT_READ) == 0);
        dirty = 0;
        for (int i = 0; i < STORES; i++) {
            size_t offset = offsets[i] % (PAGES * PAGE);
            volatile char *cell = heap + offset;
            char next = *cell + 1;
            *cell = next;
            CHECK(*cell == next);
            touched |= 1u << offset / PAGE;
        }
        CHECK(dirty == touched);
    }
    printf("digest %016lx\n", digest);
    return 0;
}
