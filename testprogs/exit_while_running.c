/* One thread ends the process while the others spin, sleep, wait to join and block in read(). */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"

static volatile uint64_t progress[2];
static int channel[2];

static void *spinner(void *arg)
{
    for (;;)
        progress[(intptr_t)arg]++;
    return NULL;
}

static void *sleeper(void *arg)
{
    for (;;)
        usleep(100);
    return arg;
}

static void *blocked(void *arg)
{
    char byte;
    errx(1, "read returned %zd", read(channel[0], &byte, 1));
    return arg;
}

static void *finisher(void *arg)
{
    while (progress[0] < 100000 || progress[1] < 100000)
        usleep(200);
    printf("progress %lu %lu\n", progress[0], progress[1]);
    exit(0);
    return arg;
}

int main(void)
{
    void *(*const roles[])(void *) = {spinner, spinner, sleeper, blocked, finisher};
    pthread_t thread;
    CHECK(pipe(channel) == 0);
    for (intptr_t i = 0; i < 5; i++)
        CHECK(pthread_create(&thread, NULL, roles[i], (void *)i) == 0);
    pthread_join(thread, NULL);
    errx(1, "main outlived exit");
}
