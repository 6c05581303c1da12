/* ABA: a lock-free pool swaps its head for the successor that it read earlier. If another thread
 * takes both buffers and returns only the first, the head becomes a buffer that is in use, and the
 * list is corrupted. Fails with exit status 1. */
#include <pthread.h>
#include <stdatomic.h>

#include "work.h"

enum { BUFFERS = 4, NONE = BUFFERS, MESSAGES = 3, PINGS = 4 };

/* The low byte is the first free buffer. */
static _Atomic uint64_t head;
static _Atomic uint8_t next[BUFFERS] = {1, 2, 3, NONE};

static uint64_t pointing_at(uint64_t old_head, uint8_t buffer)
{
#ifdef FIXED
    return (old_head | 0xff) + 1 + buffer;
#else
    (void)old_head;
    return buffer;
#endif
}

static uint8_t take(void)
{
    for (;;) {
        uint64_t old = head;
        uint8_t buffer = old;
        CHECK(buffer != NONE);
        uint8_t successor = next[buffer];
        if (atomic_compare_exchange_strong(&head, &old, pointing_at(old, successor)))
            return buffer;
    }
}

static void give_back(uint8_t buffer)
{
    uint64_t old = head;
    do
        next[buffer] = old;
    while (!atomic_compare_exchange_strong(&head, &old, pointing_at(old, buffer)));
}

static void *send_messages(void *arg)
{
    for (int message = 0; message < MESSAGES; message++) {
        work(message, 900);
        uint8_t header = take();
        uint8_t body = take();
        give_back(header);
        work(message, 1400);
        give_back(body);
    }
    return arg;
}

int main(void)
{
    pthread_t sender;
    CHECK(pthread_create(&sender, NULL, send_messages, NULL) == 0);
    for (int ping = 0; ping < PINGS; ping++) {
        work(ping, 670);
        give_back(take());
    }
    pthread_join(sender, NULL);

    unsigned free_buffers = 0;
    for (int i = 0; i < BUFFERS; i++)
        free_buffers |= 1u << take();
    CHECK(free_buffers == (1u << BUFFERS) - 1 && (uint8_t)head == NONE);
    return 0;
}
