/* Pairs of threads pass a token back and forth, and yield while they wait for it. There are more of
 * them than processors, so a thread that yields must really let its partner run. */
#include "support.h"
#include <sched.h>

enum { PAIRS = 4, PASSES = 4000 };

static struct { _Alignas(4096) volatile long passes; } tokens[PAIRS];

static void *play(void *seat)
{
    long yields = 0;
    volatile long *passes = &tokens[(long)seat / 2].passes;
    for (long own = (long)seat % 2; own < PASSES; own += 2) {
        for (; *passes != own; yields++)
            sched_yield();
        *passes = own + 1;
    }
    return (void *)yields;
}

int main(void)
{
    pthread_t players[2 * PAIRS];
    long yields = 0;
    for (long seat = 0; seat < 2 * PAIRS; seat++)
        players[seat] = start_thread(play, (void *)seat);
    for (int seat = 0; seat < 2 * PAIRS; seat++)
        yields += (long)join_thread(players[seat]);
    SAY("%ld yields", yields);
    return 0;
}
