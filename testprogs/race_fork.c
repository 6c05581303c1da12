/* One thread forks while the others race. Each child holds the counters of one moment. */
#include "race.h"

enum { FORKS = 6, STEPS = 300000 };

static volatile uint64_t chain, steps[RACERS];
static atomic_bool finished;

static uint64_t fork_or_count(int id)
{
    if (id > 0) {
        while (!finished && steps[id] < STEPS) {
            chain = fold(chain, id);
            steps[id]++;
        }
        return chain;
    }
    for (int round = 0; round < FORKS; round++) {
        uint64_t before = steps[1];
        pid_t child = checked_fork();
        if (child == 0) {
            char line[80];
            uint64_t inherited = chain;
            int size = sprintf(line, "%016lx after %lu, %lu\n", inherited, steps[1], steps[2]);
            CHECK(write(STDOUT_FILENO, line, size) == size);
            _exit(chain == inherited && steps[1] >= before ? 0 : 1);
        }
        CHECK(reap(child) == 0);
    }
    finished = true;
    return 0;
}

int main(void)
{
    race_threads("fork", fork_or_count);
    return 0;
}
