/* Off by one: a ring's index wraps one slot late, and overwrites the callback behind it. */
#include <stdio.h>

enum { SLOTS = 8 };
struct ring { long slots[SLOTS]; void (*on_drain)(long); int next; };

static struct ring ring;

static void show(long total) { printf("total %ld\n", total); }

__attribute__((noinline)) static void push(struct ring *ring, long sample)
{
    if (ring->next > SLOTS)
        ring->next = 0;
    *(ring->slots + ring->next++) = sample; /* FAULT */
}

__attribute__((noinline)) static void drain(struct ring *ring)
{
    long total = 0;
    for (int i = 0; i < SLOTS; i++)
        total += ring->slots[i];
    ring->on_drain(total);
}

int main(int count, char **arguments)
{
    ring.on_drain = show;
    for (long sample = 1; sample <= 20 + count; sample++)
        push(&ring, sample * 100);
    drain(&ring);
    return arguments == NULL;
}
