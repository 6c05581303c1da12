/* Lost wake-up: the waiter tests the completion flag before it takes the mutex, so the one signal
 * can arrive between the test and the wait. Fails by hanging. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define CHECK(c) do { if (!(c)) errx(1, "line %d: %s", __LINE__, #c); } while (0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t completed = PTHREAD_COND_INITIALIZER;
static bool done;
static uint64_t body_sum;

static uint64_t checksum(uint64_t sum, int length)
{
    for (int i = 0; i < length; i++)
        sum = (sum ^ sum >> 27) * 0x2545f4914f6cdd1du + i;
    return sum;
}

static void *sum_body(void *arg)
{
    uint64_t sum = checksum(2, 1500000);
    pthread_mutex_lock(&lock);
    body_sum = sum;
    done = true; /* RACE */
    pthread_cond_signal(&completed);
    pthread_mutex_unlock(&lock);
    return arg;
}

static void wait_for_body(void)
{
#ifdef FIXED
    pthread_mutex_lock(&lock);
    while (!done)
        pthread_cond_wait(&completed, &lock);
    pthread_mutex_unlock(&lock);
#else
    while (!done) { /* RACE */
        pthread_mutex_lock(&lock);
        pthread_cond_wait(&completed, &lock);
        pthread_mutex_unlock(&lock);
    }
#endif
}

int main(void)
{
    pthread_t worker;
    CHECK(pthread_create(&worker, NULL, sum_body, NULL) == 0);
    volatile uint64_t header_sum = checksum(1, 200000);
    wait_for_body();
    pthread_join(worker, NULL);
    CHECK(header_sum != body_sum);
    return 0;
}
