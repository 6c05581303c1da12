/* Atomicity violation within one basic block: a receiver adds to two plain counters, and a monitor
 * can read one before the update and the other after it. Fails with exit status 1. */
#include <pthread.h>

#include "work.h"

enum { PACKETS = 7, SAMPLES = 4, PACKET_SIZE = 1500 };

static volatile struct totals { uint32_t packets; uint64_t bytes; } totals;

#ifdef FIXED
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
#define LOCKED(statement) (pthread_mutex_lock(&lock), statement, pthread_mutex_unlock(&lock))
#else
#define LOCKED(statement) (statement)
#endif

__attribute__((noinline)) static void count_packet(void)
{
    totals.packets++;
    totals.bytes += PACKET_SIZE;
}

static void *receive(void *arg)
{
    for (int packet = 0; packet < PACKETS; packet++) {
        work(packet, 610);
        LOCKED(count_packet());
    }
    return arg;
}

int main(void)
{
    pthread_t receiver;
    CHECK(pthread_create(&receiver, NULL, receive, NULL) == 0);
    for (int sample = 0; sample < SAMPLES; sample++) {
        work(sample, 1130);
        struct totals seen;
        LOCKED(seen = totals);
        CHECK(seen.bytes == (uint64_t)seen.packets * PACKET_SIZE);
    }
    pthread_join(receiver, NULL);
    return 0;
}
