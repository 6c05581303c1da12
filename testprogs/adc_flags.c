/* The carry flag stays live across the backward branch of an adc loop while threads compete. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

enum { THREADS = 3, LIMBS = 512, ROUNDS = 2000 };

static volatile uint64_t order;

static void add_with_adc(uint64_t *sum, const uint64_t *addend)
{
    uint64_t left = LIMBS, limb;
    __asm__ volatile("   clc\n"
                     "1: mov (%[addend]), %[limb]\n"
                     "   adc %[limb], (%[sum])\n"
                     "   lea 8(%[addend]), %[addend]\n"
                     "   lea 8(%[sum]), %[sum]\n"
                     "   dec %[left]\n"
                     "   jnz 1b"
                     : [sum] "+r"(sum), [addend] "+r"(addend), [left] "+r"(left), [limb] "=&r"(limb)
                     :
                     : "cc", "memory");
}

static void add_plainly(uint64_t *sum, const uint64_t *addend)
{
    unsigned __int128 wide = 0;
    for (int i = 0; i < LIMBS; i++) {
        wide = (wide >> 64) + sum[i] + addend[i];
        sum[i] = wide;
    }
}

static void *worker(void *arg)
{
    uint64_t addend[LIMBS], actual[LIMBS] = {0}, expected[LIMBS] = {0};
    for (int i = 0; i < LIMBS; i++)
        addend[i] = (i + (uintptr_t)arg) * 0x9e3779b97f4a7c15u;
    for (int round = 0; round < ROUNDS; round++) {
        add_with_adc(actual, addend);
        add_plainly(expected, addend);
        order = order * 31 + actual[round % LIMBS];
    }
    CHECK(memcmp(actual, expected, sizeof actual) == 0);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, worker, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    printf("order %016lx\n", order);
    return 0;
}
