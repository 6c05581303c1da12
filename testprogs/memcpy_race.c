/* Two threads overwrite a buffer with memcpy and rep movsb while main copies torn snapshots. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

enum { SIZE = 3001, SNAPSHOTS = 1000, CHANGES = 5 };

static char shared[SIZE];
static volatile size_t size = SIZE; /* Keeps the library calls from being inlined. */
static atomic_bool done;

static void *writer(void *arg)
{
    char first = (intptr_t)arg, source[SIZE];
    for (unsigned i = 0; !done; i++) {
        memset(source, first + i % 13, SIZE);
        char *to = shared, *from = source;
        size_t left = size;
        if (first == 'a')
            memcpy(to, from, left);
        else
            __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    }
    return NULL;
}

int main(void)
{
    pthread_t a, b;
    uint64_t digest = 0, tears = 0;
    char previous = 'a';
    memset(shared, 'a', SIZE);
    CHECK(pthread_create(&a, NULL, writer, (void *)'a') == 0);
    CHECK(pthread_create(&b, NULL, writer, (void *)'n') == 0);
    for (int round = 0, changes = 0; round < SNAPSHOTS || changes < CHANGES; round++) {
        char copy[SIZE];
        memcpy(copy, shared, size);
        for (int i = 1; i < SIZE; i++) {
            CHECK(copy[i] >= 'a' && copy[i] <= 'z');
            tears += copy[i] != copy[i - 1];
            digest = digest * 31 + copy[i];
        }
        changes += copy[0] != previous;
        previous = copy[0];
    }
    done = true;
    CHECK(pthread_join(a, NULL) == 0 && pthread_join(b, NULL) == 0);
    printf("tears %lu digest %016lx\n", tears, digest);
    return 0;
}
