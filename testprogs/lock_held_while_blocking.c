/* A thread makes all its blocking calls with a lock held, and takes the lock again soon after it has
 * let go. Another must still get it in the end. */
#include "support.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile bool has_started, is_done;
static long laps;

static void *hog(void *unused)
{
    while (!is_done) {
        pthread_mutex_lock(&lock);
        has_started = true;
        laps++;
        CHECK(poll(NULL, 0, 0) == 0);
        pthread_mutex_unlock(&lock);
        for (volatile int work = 0; work < 200; work = work + 1) {}
    }
    return NULL;
}

int main(void)
{
    pthread_t thread = start_thread(hog, NULL);
    while (!has_started)
        sched_yield();
    for (int round = 0; round < 5; round++) {
        usleep(100);
        pthread_mutex_lock(&lock);
        SAY("got it after %ld laps", laps);
        pthread_mutex_unlock(&lock);
    }
    is_done = true;
    join_thread(thread);
    return 0;
}
