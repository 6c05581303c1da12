/* One thread stores 1 and then 0 to a word, in adjacent instructions. Another counts the 1s that
 * it sees, which would be none if a recorder made the pair atomic. */
#include "race.h"

enum { CHANGES = 2000, PATIENCE = 100000000 };

static volatile struct { _Alignas(16) int word; unsigned pairs; } shared;
static atomic_bool finished;

static void *store_pairs(void *unused)
{
    while (!finished) {
        __asm__ volatile("movl $1, %0; movl $0, %0" : "=m"(shared.word));
        shared.pairs++;
    }
    return NULL;
}

int main(void)
{
    long between = 0, looks = 0, deadline = nanoseconds() + PATIENCE;
    pthread_t writer = start_thread(store_pairs, NULL);
    /* It goes on until the writer has moved many times, which takes too long on one core. */
    for (unsigned changes = 0, last = 0; changes < CHANGES;) {
        unsigned pairs = shared.pairs;
        changes += pairs != last;
        last = pairs;
        between += shared.word;
        if (++looks % 65536 == 0 && changes > 1 && nanoseconds() > deadline)
            break;
    }
    finished = true;
    join_thread(writer);
    CHECK(shared.word == 0 && between <= looks);
    SAY("between %ld of %ld", between, looks);
    return 0;
}
