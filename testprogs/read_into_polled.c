/* The kernel completes a blocked read() into a buffer that another thread is polling. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

enum { ROUNDS = 12, SIZE = 256 };

static unsigned char buffers[ROUNDS][SIZE];
static int channel[2];

static void *reader(void *arg)
{
    for (int round = 0; round < ROUNDS; round++)
        CHECK(read(channel[0], buffers[round], SIZE) == SIZE);
    return arg;
}

int main(void)
{
    pthread_t thread;
    CHECK(pipe(channel) == 0);
    CHECK(pthread_create(&thread, NULL, reader, NULL) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char message[SIZE];
        volatile unsigned char *last = &buffers[round][SIZE - 1];
        unsigned long polls = 0;
        memset(message, round + 1, SIZE);
        CHECK(write(channel[1], message, SIZE) == SIZE);
        while (*last == 0)
            polls++;
        CHECK(*last == round + 1);
        printf("round %d polls %lu\n", round, polls);
    }
    CHECK(pthread_join(thread, NULL) == 0);
    for (int i = 0; i < ROUNDS * SIZE; i++)
        CHECK(buffers[i / SIZE][i % SIZE] == i / SIZE + 1);
    return 0;
}
