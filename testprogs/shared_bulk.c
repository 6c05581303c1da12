/* Processes race on a shared mapping through vector and rep instructions. */
#include "bulk_races.h"

int main(void)
{
    arena = map_shared(ARENA_PAGES, RW, -1);
    if (__builtin_cpu_supports("avx2"))
        race_processes("vectors", use_vectors);
    race_processes("strings", use_strings);
    SAY("left %016lx", fold_checked(0, arena, ARENA));
    return 0;
}
