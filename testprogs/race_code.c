/* One thread rewrites the operand of an instruction that the others keep running. */
#include "race.h"

enum { VERSIONS = 60 };

static char *code;
static atomic_int calls;

static uint64_t rewrite_or_run(int id)
{
    /* The operand is aligned, so it is never fetched half written. */
    volatile int *operand = (int *)(code + 1);
    uint64_t seen = 0;
    if (id == 0) {
        for (int version = 1; version <= VERSIONS; version++) {
            for (int before = calls, spins = 0; calls == before && spins < 2000; spins++) {}
            *operand = version;
        }
        return seen;
    }
    for (int version = 0, laps = 0; version < VERSIONS; laps++) {
        version = ((int_function)code)();
        CHECK(version >= 0 && version <= VERSIONS);
        seen = fold(seen, version);
        calls++;
        if (laps % 1000 == 999)
            sched_yield();
    }
    return seen;
}

int main(void)
{
    code = map_pages(1, RWX) + 3;
    emit_constant(code, 0);
    race_threads("code", rewrite_or_run);
    CHECK(((int_function)code)() == VERSIONS);
    return 0;
}
