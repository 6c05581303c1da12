/* Threads race through whole, masked and gathered vector accesses. */
#include "bulk_races.h"

int main(void)
{
    arena = (unsigned char *)map_pages(ARENA_PAGES, RW);
    if (__builtin_cpu_supports("avx2"))
        race_threads("vectors", use_vectors);
    SAY("left %016lx", fold_checked(0, arena, ARENA));
    return 0;
}
