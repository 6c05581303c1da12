/* Processes race on a System V segment, through an inherited attachment and a new one. */
#include "race.h"
#include <sys/shm.h>

enum { STEPS = 10000 };

static struct counters { atomic_int exact; volatile uint64_t chain; } *inherited;
static int segment;

static struct counters *attach(int flags)
{
    void *start = shmat(segment, NULL, flags);
    CHECK(start != (void *)-1);
    return start;
}

static uint64_t count(int id)
{
    struct counters *own = attach(0);
    uint64_t seen = 0;
    for (int step = 0; step < STEPS; step++) {
        own->chain = seen = fold(seen, inherited->chain + id);
        (step % 2 ? own : inherited)->exact++;
    }
    CHECK(shmdt(own) == 0);
    return seen;
}

int main(void)
{
    segment = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
    CHECK(segment >= 0);
    inherited = shmat(segment, NULL, 0);
    /* Linux keeps a removed segment, and lets it be attached, until its last user has gone. */
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0 && inherited != (void *)-1);
    struct counters *read_only = attach(SHM_RDONLY);
    race_processes("segment", count);
    CHECK(shmdt(inherited) == 0 && read_only->exact == RACERS * STEPS);
    SAY("chain %016lx", read_only->chain);
    return 0;
}
