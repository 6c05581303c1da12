/* touch MEGABYTES: four threads fill a quarter each, and then read their neighbour's. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, PAGE = 4096 };

static unsigned char *memory;
static size_t share;
static pthread_barrier_t filled;

static void *touch(void *argument)
{
    size_t number = (size_t)argument, sum = 0;
    memset(memory + number * share, number + 1, share);
    pthread_barrier_wait(&filled);
    const unsigned char *neighbour = memory + (number + 1) % THREADS * share;
    for (size_t at = 0; at < share; at += PAGE)
        sum += neighbour[at];
    return (void *)sum;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    share = strtoul(argv[1], NULL, 10) * 1000000 / THREADS;
    memory = malloc(share * THREADS);
    if (!memory || pthread_barrier_init(&filled, NULL, THREADS))
        return 1;
    pthread_t threads[THREADS];
    for (size_t number = 0; number < THREADS; number++)
        if (pthread_create(&threads[number], NULL, touch, (void *)number))
            return 1;
    for (size_t number = 0; number < THREADS; number++) {
        void *sum;
        pthread_join(threads[number], &sum);
        printf("%zu\n", (size_t)sum);
    }
    return 0;
}
