/* The workloads of threads.py: threads KIND AMOUNT [ALIVE] */
#include "../testprogs/support.h"

static long amount;
static volatile long counter;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_alive;

static void *work_apart(void *unused)
{
    enum { WORDS = 32 << 10 };
    uint64_t *table = calloc(WORDS, sizeof *table), state = 1;
    CHECK(table);
    for (long step = 0; step < amount; step++) {
        state = state * 6364136223846793005u + 1;
        table[state >> 49] += table[(state >> 30) % WORDS] ^ state;
    }
    return (void *)digest(table, WORDS * sizeof *table);
}

static void *hammer_counter(void *unused)
{
    for (long step = 0; step < amount; step++)
        counter = counter + 1;
    return NULL;
}

static void *hammer_mutex(void *unused)
{
    for (long step = 0; step < amount; step++) {
        pthread_mutex_lock(&mutex);
        counter = counter + 1;
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void *live_briefly(void *unused)
{
    __atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED);
    pthread_barrier_wait(&all_alive);
    return NULL;
}

static uint64_t run_threads(long count, void *(*body)(void *))
{
    pthread_t threads[count];
    uint64_t sum = 0;
    CHECK(pthread_barrier_init(&all_alive, NULL, count) == 0);
    for (long i = 0; i < count; i++)
        threads[i] = start_thread(body, NULL);
    for (long i = 0; i < count; i++)
        sum += (uint64_t)join_thread(threads[i]);
    CHECK(pthread_barrier_destroy(&all_alive) == 0);
    return sum;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3 && (amount = atol(argv[2])) > 0);
    uint64_t sum = 0;
    if (strcmp(argv[1], "apart") == 0) {
        sum = run_threads(2, work_apart);
    } else if (strcmp(argv[1], "counter") == 0) {
        run_threads(2, hammer_counter);
    } else if (strcmp(argv[1], "mutex") == 0) {
        run_threads(2, hammer_mutex);
        CHECK(counter == 2 * amount);
    } else {
        CHECK(strcmp(argv[1], "short") == 0 && argc == 4);
        long alive = atol(argv[3]);
        CHECK(alive > 0 && alive <= 10000);
        for (long left = amount; left > 0; left -= alive)
            run_threads(left < alive ? left : alive, live_briefly);
        CHECK(counter == amount);
    }
    SAY("%016lx %ld", sum, counter);
    return 0;
}
