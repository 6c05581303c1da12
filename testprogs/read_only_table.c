/* Threads read one table side by side. The argument is the number of passes over it. */
#include "support.h"

enum { WORDS = 128 << 10, READERS = 2 };

static volatile uint64_t table[WORDS];
static long passes = 2;

static void *add_up(void *unused)
{
    uint64_t sum = 0;
    for (long pass = 0; pass < passes; pass++)
        for (int i = 0; i < WORDS; i++)
            sum += table[i];
    return (void *)sum;
}

int main(int argc, char **argv)
{
    pthread_t readers[READERS];
    uint64_t seed = entropy(), sum = 0;
    if (argc > 1)
        passes = atol(argv[1]);
    for (int i = 0; i < WORDS; i++)
        sum += table[i] = seed * i;
    for (int i = 0; i < READERS; i++)
        readers[i] = start_thread(add_up, NULL);
    for (int i = 0; i < READERS; i++)
        CHECK((uint64_t)join_thread(readers[i]) == sum * passes);
    SAY("sum %016lx", sum);
    return 0;
}
