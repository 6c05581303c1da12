/* Values that differ on every run: rdtsc, cpuid, vDSO clocks, getrandom, AT_RANDOM, process
 * identity and randomised addresses. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "check.h"

static uint64_t monotonic_ns(void)
{
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0 && now.tv_nsec < 1000000000);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

int main(void)
{
    uint64_t digest = 0, previous = 0;
    for (int i = 0; i < 1000; i++) {
        uint64_t now = monotonic_ns();
        CHECK(now >= previous);
        previous = now;
        digest = digest * 31 + now + __rdtsc();
    }
    printf("clocks %016lx\n", digest);

    struct timeval wall;
    CHECK(gettimeofday(&wall, NULL) == 0 && time(NULL) >= wall.tv_sec - 1);
    printf("wall %ld.%06ld\n", wall.tv_sec, wall.tv_usec);

    unsigned a, b, c, d;
    CHECK(__get_cpuid(1, &a, &b, &c, &d) && (d & bit_SSE2));
    printf("cpuid %08x %08x cpu %d\n", a, b, sched_getcpu());

    uint64_t drawn[2], given[2];
    CHECK(getrandom(drawn, sizeof drawn, 0) == sizeof drawn && drawn[0] != drawn[1]);
    CHECK(getauxval(AT_RANDOM) != 0);
    memcpy(given, (void *)getauxval(AT_RANDOM), sizeof given);
    printf("getrandom %016lx AT_RANDOM %016lx%016lx\n", drawn[0], given[0], given[1]);

    void *block = malloc(64);
    printf("pid %d code %p stack %p heap %p libc %p\n", getpid(), (void *)main, (void *)&wall,
           block, (void *)printf);
    free(block);
    return 0;
}
