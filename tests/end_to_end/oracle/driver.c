/* Runs the generated scripts, one in each thread, and prints the digest of what each one read. */
#include "race.h"

extern uint64_t (*const scripts[RACERS])(char *arena, int zeros);

static char *arena;
static int zeros;
static atomic_int finished;
static uint64_t seen[RACERS];

static uint64_t run_script(int id)
{
    seen[id] = scripts[id](arena, zeros);
    /* A thread's exit changes the address space, which no script would account for. */
    meet(&finished, RACERS);
    return 0;
}

int main(void)
{
    arena = map_pages(PAGES, RW);
    CHECK((zeros = open("/dev/zero", O_RDONLY)) >= 0);
    race_threads("scripts", run_script);
    for (int id = 0; id < RACERS; id++)
        SAY("%lu", seen[id]);
}
