/* Runs one function in several threads or processes at once, and prints what each saw. */
#pragma once
#include "support.h"
#include <stdatomic.h>

enum { RACERS = 3 };

/* Takes a number below RACERS, and returns a digest of the values that it read. */
typedef uint64_t (*racer)(int id);

static inline uint64_t fold(uint64_t seen, uint64_t value)
{
    return (seen ^ value) * 0x100000001b3u + (seen >> 29);
}

/* Spins, because racers that had to be woken would seldom overlap. */
static inline void meet(atomic_int *arrived, int count)
{
    ++*arrived;
    while (*arrived < count)
        sched_yield();
}

static inline void *map_shared(size_t pages, int protection, int fd)
{
    int flags = MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0);
    void *start = mmap(NULL, pages * PAGE, protection, flags, fd, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static inline int sized_file(size_t pages)
{
    int fd = scratch_file();
    CHECK(ftruncate(fd, pages * PAGE) == 0);
    return fd;
}

struct entrant { racer body; int id; atomic_int *arrived; };

static inline void *enter_race(void *argument)
{
    struct entrant *entrant = argument;
    meet(entrant->arrived, RACERS);
    return (void *)entrant->body(entrant->id);
}

static inline void race_threads(const char *name, racer body)
{
    atomic_int arrived = 0;
    struct entrant entrants[RACERS];
    pthread_t threads[RACERS];
    uint64_t seen = 0;
    for (int id = 0; id < RACERS; id++) {
        entrants[id] = (struct entrant){body, id, &arrived};
        threads[id] = start_thread(enter_race, &entrants[id]);
    }
    for (int id = 0; id < RACERS; id++)
        seen = fold(seen, (uint64_t)join_thread(threads[id]));
    SAY("%s: process %d saw %016lx", name, getpid(), seen);
}

static inline void race_processes(const char *name, racer body)
{
    atomic_int *arrived = map_shared(1, RW, -1);
    pid_t children[RACERS];
    for (int id = 0; id < RACERS; id++) {
        if ((children[id] = checked_fork()) == 0) {
            meet(arrived, RACERS);
            SAY("%s: process %d saw %016lx", name, getpid(), body(id));
            _exit(0);
        }
    }
    for (int id = 0; id < RACERS; id++)
        CHECK(reap(children[id]) == 0);
    CHECK(munmap(arrived, PAGE) == 0);
}
