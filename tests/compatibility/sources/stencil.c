/* OpenMP's barriers, reductions, dynamic schedules, atomics and tasks. */
#include <omp.h>
#include <stdio.h>

enum { SIDE = 400, ROUNDS = 200 };
static int grids[2][SIDE][SIDE];

static long fibonacci(int n) {
    long a, b;
    if (n < 2) return n;
#pragma omp task shared(a) if (n > 12)
    a = fibonacci(n - 1);
    b = fibonacci(n - 2);
#pragma omp taskwait
    return a + b;
}

int main(void) {
    grids[0][SIDE / 2][SIDE / 2] = 1;
#pragma omp parallel
    for (int round = 0; round < ROUNDS; round++) {
        int(*old)[SIDE] = grids[round % 2], (*new)[SIDE] = grids[1 - round % 2];
#pragma omp for
        for (int y = 1; y < SIDE - 1; y++)
            for (int x = 1; x < SIDE - 1; x++)
                new[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]) % 1009;
    }
    long sum = 0, rows = 0;
    unsigned order = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : sum) num_threads(5)
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) sum += grids[0][y][x];
#pragma omp atomic
        rows++;
#pragma omp critical
        order = order * 31 + omp_get_thread_num();
    }
#pragma omp parallel
#pragma omp single
    printf("%ld %ld %ld\n", sum, rows, fibonacci(26));
    printf("~ %u %f\n", order, omp_get_wtime());
}
