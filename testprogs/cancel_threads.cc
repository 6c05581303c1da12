/* pthread_cancel unwinds through a signal frame and runs destructors, in threads that read, wait
 * on a condition and spin. */
#include "support.h"
#include <atomic>

static std::atomic<int> ready, destroyed;
static volatile long laps;
static int channel[2];

struct Witness {
    Witness() { ready++; }
    ~Witness() { destroyed++; }
};

static void *block_in_read(void *)
{
    Witness witness;
    char byte;
    return (void *)read(channel[0], &byte, 1);
}

static void *wait_on_condition(void *)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    Witness witness;
    pthread_mutex_lock(&mutex);
    for (;;)
        pthread_cond_wait(&never, &mutex);
}

/* It has no destructor: those run only when the unwinding starts from a call. */
static void *spin_cancellably(void *)
{
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
    ready++;
    for (;;)
        laps = laps + 1;
}

int main()
{
    CHECK(pipe(channel) == 0);
    pthread_t threads[] = {start_thread(block_in_read, nullptr),
                           start_thread(wait_on_condition, nullptr),
                           start_thread(spin_cancellably, nullptr)};
    while (ready < COUNT(threads))
        usleep(1000);
    for (pthread_t thread : threads)
        CHECK(pthread_cancel(thread) == 0 && join_thread(thread) == PTHREAD_CANCELED);
    CHECK(destroyed == 2);
    SAY("cancelled after %ld laps", laps);
}
