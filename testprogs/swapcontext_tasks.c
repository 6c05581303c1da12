/* Coroutines on heap stacks, switched with swapcontext in an order that the clock decides. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#include "check.h"

enum { TASKS = 5, STEPS = 200, STACK = 64 * 1024 };

static ucontext_t scheduler, tasks[TASKS];
static bool finished[TASKS];
static int alive = TASKS;
static uint64_t order;

static void task(int id)
{
    long sum = 0;
    for (int step = 1; step <= STEPS; step++) {
        sum += step * (id + 1);
        order = order * 37 + id;
        CHECK(swapcontext(&tasks[id], &scheduler) == 0);
    }
    CHECK(sum == (id + 1) * STEPS * (STEPS + 1) / 2);
    finished[id] = true;
    alive--;
}

static void create(int id)
{
    CHECK(getcontext(&tasks[id]) == 0);
    tasks[id].uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
    tasks[id].uc_link = &scheduler;
    CHECK(tasks[id].uc_stack.ss_sp != NULL);
    makecontext(&tasks[id], (void (*)(void))task, 1, id);
}

int main(void)
{
    for (int id = 0; id < TASKS; id++)
        create(id);
    while (alive) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        int id = now.tv_nsec % 1009 % TASKS;
        while (finished[id])
            id = (id + 1) % TASKS;
        CHECK(swapcontext(&scheduler, &tasks[id]) == 0);
    }
    printf("order %016lx\n", order);
    return 0;
}
