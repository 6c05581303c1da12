/* Truncation: a count of 256 samples is kept in a byte, and then divided by. */
#include <stdint.h>
#include <stdio.h>

struct summary { long total; uint8_t count; };

__attribute__((noinline)) static void summarise(struct summary *summary, const int *samples, int count)
{
    long total = 0;
    for (int i = 0; i < count; i++)
        total += samples[i];
    summary->total = total;
    summary->count = count; /* FAULT */
}

__attribute__((noinline)) static long mean(const struct summary *summary)
{
    return summary->total / summary->count;
}

int main(void)
{
    static int samples[512];
    for (int i = 0; i < 512; i++)
        samples[i] = i * 7 % 31;
    for (int count = 16; count <= 512; count *= 2) {
        struct summary summary;
        summarise(&summary, samples, count);
        printf("%d: %ld\n", count, mean(&summary));
    }
    return 0;
}
