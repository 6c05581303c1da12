/* compressor FILE PASSES: two threads compress the blocks of a file with zlib, that many times over.
 * Each adds to the total without the lock, so updates are lost and the last check fails. */
#include <assert.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { THREADS = 2, BLOCK = 128 << 10, BLOCKS = 32 };

static unsigned char input[BLOCKS][BLOCK];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long next_job, jobs, *sizes, total;

static long take_job(void)
{
    pthread_mutex_lock(&lock);
    long job = next_job++;
    pthread_mutex_unlock(&lock);
    return job;
}

static long compress_block(long job)
{
    uLongf size = compressBound(BLOCK);
    unsigned char *output = malloc(size);
    if (!output || compress(output, &size, input[job % BLOCKS], BLOCK) != Z_OK)
        errx(1, "cannot compress");
    free(output);
    return size;
}

static void *work(void *unused)
{
    for (long job; (job = take_job()) < jobs;) {
        long offset = total;
        sizes[job] = compress_block(job);
        total = offset + sizes[job]; /* FAULT */
    }
    return NULL;
}

int main(int argc, char **argv)
{
    FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
    if (!file || fread(input, sizeof input, 1, file) != 1)
        errx(2, "give a file of at least %zu bytes, and a number of passes", sizeof input);
    jobs = atol(argv[2]) * BLOCKS;
    sizes = calloc(jobs, sizeof *sizes);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    long sum = 0;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (long job = 0; job < jobs; job++)
        sum += sizes[job];
    assert(total == sum);
}
