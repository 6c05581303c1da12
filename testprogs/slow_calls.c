/* A thread that spends its time in calls that never block must not keep another from starting. */
#include "support.h"

enum { SIZE = 16 << 20, MOST_LAPS = 500 };
static volatile bool has_started;

static void *start(void *unused)
{
    has_started = true;
    return NULL;
}

int main(void)
{
    pthread_t thread = start_thread(start, NULL);
    int laps = 0;
    for (; !has_started; laps++) {
        CHECK(laps < MOST_LAPS);
        void *pages = mmap(NULL, SIZE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        CHECK(munmap(pages, SIZE) == 0);
    }
    join_thread(thread);
    SAY("it started after %d laps", laps);
    return 0;
}
