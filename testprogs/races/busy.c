/* No races, and enough work that a search for them takes seconds. */
#include "crew.h"

static void *count(void *argument)
{
    static __thread long counts[4];
    for (long i = 0; i < 250000000; i++) {
        counts[0] = counts[1] = counts[2] = counts[3] = i;
        USE(counts);
    }
    return NULL;
}

int main(void)
{
    in_threads(2, count);
}
