/* Use after free on shutdown: a worker reports its job finished and then updates the pool's
 * statistics, by which time main may have destroyed the pool. Fails with SIGSEGV. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(c) do { if (!(c)) errx(1, "line %d: %s", __LINE__, #c); } while (0)

enum { JOBS = 4 };

struct stats { long jobs; };
struct pool { atomic_int pending; uint64_t results[JOBS]; struct stats *stats; };

static struct stats stats;

static uint64_t compress(uint64_t block, int length)
{
    for (int i = 0; i < length; i++)
        block = (block ^ block >> 31) * 0x94d049bb133111ebu + i;
    return block;
}

static void *worker(void *arg)
{
    struct pool *pool = arg;
    for (int job = 0; job < JOBS; job++) {
        pool->results[job] = compress(job, 300000);
#ifdef FIXED
        pool->stats->jobs++;
        pool->pending--;
#else
        pool->pending--;
        pool->stats->jobs++; /* RACE */
#endif
    }
    return NULL;
}

static void destroy_pool(struct pool *pool)
{
    explicit_bzero(pool, sizeof *pool); /* RACE */
    free(pool); /* RACE */
}

int main(void)
{
    pthread_t thread;
    struct pool *pool = calloc(1, sizeof *pool);
    CHECK(pool != NULL);
    pool->pending = JOBS;
    pool->stats = &stats;
    CHECK(pthread_create(&thread, NULL, worker, pool) == 0);

    volatile uint64_t index = 0;
    while (pool->pending > 0)
        index = compress(index, 190000);
    uint64_t last = pool->results[JOBS - 1];
    destroy_pool(pool);
    pthread_join(thread, NULL);
    CHECK(last != 0 && stats.jobs == JOBS);
    return 0;
}
