/* The workload of timeline.py: timeline SECONDS CALLS

   It holds 200 MB, and serves requests of about a microsecond each. For each second of processor
   time it rewrites 20 MB, in scattered pages. It ends with a tight loop of CALLS calls. */
#include "../testprogs/support.h"

enum { PAGES = 200000000 / PAGE, PAGES_PER_SECOND = PAGES / 10, BATCH = 1000, ROUNDS = 400 };
/* A prime, so that it leads through every page before it repeats one. */
enum { STRIDE = 7919 };

static uint64_t scratch[512];
/* Written once, for a watchpoint to find. */
static volatile long milestone;

__attribute__((noipa)) static uint64_t serve(long request, uint64_t state)
{
    for (int round = 0; round < ROUNDS; round++) {
        state = state * 6364136223846793005u + request;
        scratch[state >> 55] += state;
    }
    return state;
}

__attribute__((noipa)) static uint64_t mix(long call, uint64_t state)
{
    return (state ^ state >> 29) * 6364136223846793005u + call;
}

/* Time spent waiting for a core does not count, so a busy machine records as much work. */
static double processor_seconds(void)
{
    struct timespec now;
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) static void finish(void) {}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    double seconds = atof(argv[1]), now;
    long calls = atol(argv[2]), requests = 0, rewritten = 0;
    uint64_t state = 1;
    char *heap = map_pages(PAGES, RW);
    memset(heap, 1, (size_t)PAGES * PAGE);

    for (double start = processor_seconds(); (now = processor_seconds() - start) < seconds;) {
        for (int i = 0; i < BATCH; i++)
            state = serve(requests++, state);
        for (; rewritten < now * PAGES_PER_SECOND; rewritten++)
            memset(heap + rewritten * STRIDE % PAGES * PAGE, (int)state, PAGE);
        if (!milestone && now > seconds * 5 / 6)
            milestone = requests;
    }
    for (long call = 0; call < calls; call++)
        state = mix(call, state);
    finish();

    SAY("{\"requests\": %ld, \"milestone\": %lu, \"serve\": %lu, "
        "\"mix\": %lu, \"finish\": %lu}",
        requests, (uintptr_t)&milestone, (uintptr_t)serve, (uintptr_t)mix,
        (uintptr_t)finish);
    return 0;
}
