/* Short loops that run long enough to be unrolled, on memory that two threads race for. They end in
   any round: at their count, by a second way out, or by a fault, and signals come in between. */
#include "support.h"

enum { PAGES = 3, SIZE = PAGES * PAGE, SCANS = 3000 };

static volatile unsigned char *bytes;
static __thread sigjmp_buf recovery;

static void on_fault(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_addr == bytes + SIZE);
    siglongjmp(recovery, 1);
}

__attribute__((noipa)) static uint64_t fold(size_t from, size_t to)
{
    uint64_t sum = 0;
    for (size_t at = from; at != to; at++)
        sum = 3 * sum + bytes[at];
    return sum;
}

__attribute__((noipa)) static size_t find(size_t at, unsigned char wanted)
{
    while (at != SIZE && bytes[at] != wanted)
        at++;
    return at;
}

static void *scan(void *unused)
{
    volatile uint64_t state = entropy(), faults = 0;
    for (volatile int round = 0; round < SCANS; round++) {
        size_t from = (state >> 20) % SIZE;
        state = state * 6364136223846793005u + fold(from, SIZE) + find(from, state | 1) + 1;
        if (round % 16 == 0)
            bytes[from] = state >> 8;
        else if (round % 16 == 8 && sigsetjmp(recovery, 1))
            faults++;
        else if (round % 16 == 8)
            fold(from, SIZE + 100);
    }
    CHECK(faults == (SCANS + 7) / 16);
    SAY("%lx", (unsigned long)state);
    return NULL;
}

int main(void)
{
    bytes = (unsigned char *)map_pages(PAGES + 1, RW);
    CHECK(mprotect((char *)bytes + SIZE, PAGE, PROT_NONE) == 0);
    handle(SIGSEGV, on_fault, 0);
    handle(SIGALRM, do_nothing, SA_RESTART);
    alarm_every(1000);
    pthread_t other = start_thread(scan, NULL);
    scan(NULL);
    join_thread(other);
    return 0;
}
