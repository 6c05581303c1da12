/* Lost update: one of two workers adds to a total without the lock. */
#include <assert.h>
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;

__attribute__((noinline)) static long with_fee(long amount)
{
    usleep(30000);
    return amount + 1;
}

static void *deposit(void *unused)
{
    usleep(10000);
    pthread_mutex_lock(&lock);
    total += 100;
    pthread_mutex_unlock(&lock);
    return unused;
}

static void *charge(void *unused)
{
    total = with_fee(total); /* FAULT */
    return unused;
}

int main(void)
{
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, charge, NULL);
    pthread_create(&threads[1], NULL, deposit, NULL);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    assert(total == 101);
    return 0;
}
