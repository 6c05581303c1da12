/* Two threads read one table side by side, then pass a buffer back and forth 50 times. Millions of
 * shared accesses, and very little order to log.
 *
 * The argument is the size of the table in MiB, from 1 to 16. The buffer is a quarter of that. */
#include "support.h"

enum { MOST = 16, WORDS_IN_MIB = 128 << 10, ROUNDS = 50 };

static uint64_t table[MOST * WORDS_IN_MIB], buffer[MOST * WORDS_IN_MIB / 4];
static int table_words, buffer_words, passes;
static pthread_barrier_t turn;

static void *work(void *arg)
{
    uint64_t me = (uintptr_t)arg, sum = me;
    for (int pass = 0; pass < passes; pass++)
        for (int i = 0; i < table_words; i++)
            sum = sum * 31 + table[i];
    for (uint64_t round = 0; round < ROUNDS; round++) {
        if (round % 2 == me)
            for (int i = 0; i < buffer_words; i++)
                buffer[i] = buffer[i] * 3 + sum;
        pthread_barrier_wait(&turn);
    }
    return (void *)sum;
}

int main(int argc, char **argv)
{
    int size = argc > 1 ? atoi(argv[1]) : 1;
    CHECK(size >= 1 && size <= MOST);
    table_words = size * WORDS_IN_MIB;
    buffer_words = table_words / 4;
    passes = 150 * size / MOST;
    uint64_t seed = entropy(), sums[2], expected = 0;
    for (int i = 0; i < table_words; i++)
        table[i] = seed ^ i;
    CHECK(pthread_barrier_init(&turn, NULL, 2) == 0);
    pthread_t other = start_thread(work, (void *)1);
    sums[0] = (uint64_t)work((void *)0);
    sums[1] = (uint64_t)join_thread(other);
    for (int round = 0; round < ROUNDS; round++)
        expected = expected * 3 + sums[round % 2];
    CHECK(buffer[0] == expected && buffer[buffer_words - 1] == expected);
    SAY("%016lx", expected);
    return 0;
}
