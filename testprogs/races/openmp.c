/* No races: OpenMP's loops, reductions, critical sections, atomic statements and tasks. */
/* build: -fopenmp */
#include "../check.h"

enum { SIZE = 300 };
static long numbers[SIZE], sums[SIZE];

static long add_up(int from, int to)
{
    long low, high;
    if (to - from == 1)
        return numbers[from];
#pragma omp task shared(low)
    low = add_up(from, (from + to) / 2);
    high = add_up((from + to) / 2, to);
#pragma omp taskwait
    return low + high;
}

int main(void)
{
    long reduced = 0, critical = 0, atomic = 0, latest = 0, tasked = 0;
    double mean = 0;
    for (int round = 0; round < 3; round++) {
#pragma omp parallel num_threads(3)
        {
#pragma omp for schedule(dynamic, 7)
            for (int i = 0; i < SIZE; i++)
                numbers[i] = i;
#pragma omp for reduction(+ : reduced, mean)
            for (int i = 0; i < SIZE; i++) {
                sums[i] = numbers[i] + numbers[SIZE - 1 - i];
                reduced += numbers[i];
                mean += numbers[i] / (double)SIZE;
#pragma omp critical
                critical += i;
#pragma omp atomic
                atomic += i;
#pragma omp atomic write
                latest = i;
            }
#pragma omp single
            tasked += add_up(0, SIZE);
        }
    }
    CHECK(reduced == critical && reduced == atomic && reduced == tasked);
    CHECK(mean > 0 && latest > 0 && sums[0] == SIZE - 1);
}
