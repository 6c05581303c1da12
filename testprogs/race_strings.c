/* Threads race through rep instructions, in both directions and across pages. */
#include "bulk_races.h"

int main(void)
{
    arena = (unsigned char *)map_pages(ARENA_PAGES, RW);
    race_threads("strings", use_strings);
    SAY("left %016lx", fold_checked(0, arena, ARENA));
    return 0;
}
