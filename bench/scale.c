/* Workloads that grow in one dimension: scale KIND AMOUNT. Each prints a checksum of its input. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../testprogs/check.h"

enum { PAGE = 4096, MEGABYTE = 1 << 20 };

static uint64_t sum;

static void mix(uint64_t value)
{
    sum = (sum ^ value) * 0x9e3779b97f4a7c15u + 1;
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static int channel[2];

static void *serve(void *arg)
{
    for (uint64_t request; read(channel[0], &request, sizeof request) == sizeof request;)
        for (int i = 0; i < 20000; i++)
            mix(request + i);
    return arg;
}

/* A server that is mostly idle, with about 500 requests a second. */
static void seconds(long amount)
{
    pthread_t server;
    CHECK(pipe(channel) == 0 && pthread_create(&server, NULL, serve, NULL) == 0);
    for (uint64_t end = now() + amount * 1000000000ull, time; (time = now()) < end; poll(NULL, 0, 2))
        CHECK(write(channel[1], &time, sizeof time) == sizeof time);
    CHECK(close(channel[1]) == 0 && pthread_join(server, NULL) == 0);
}

static void events(long amount)
{
    while (amount-- > 0)
        mix(now());
}

/* Two at a time, by fork and by exec in turn. Each maps the same program and library. */
static void processes(long amount)
{
    char *words[] = {"scale", "events", "0", NULL};
    for (long started = 0, ended = 0; ended < amount;) {
        pid_t child = 0;
        int status;
        if (started - ended == 2 || started == amount) {
            mix(wait(&status));
            CHECK(status == 0);
            ended++;
        } else if (started++ % 2) {
            CHECK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, words, environ) == 0);
        } else if ((child = fork()) == 0) {
            _exit(0);
        }
        CHECK(child >= 0);
    }
}

/* All are there at once, and the kernel can merge none. Every other one is of a file, and some are shared. */
static void mappings(long amount)
{
    int file = open("/proc/self/exe", O_RDONLY);
    char **pages = calloc(amount, sizeof *pages);
    for (long i = 0; i < amount; i++) {
        int flags = (i % 10 == 9 ? MAP_SHARED : MAP_PRIVATE) | (i % 2 ? MAP_ANONYMOUS : 0);
        pages[i] = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, i % 2 ? -1 : file, 0);
        CHECK(pages[i] != MAP_FAILED);
        pages[i][i % PAGE] = now();
    }
    for (long i = 0; i < amount; i++) {
        mix(pages[i][i % PAGE]);
        if (i % 3 == 0)
            CHECK(mprotect(pages[i], PAGE, PROT_READ) == 0);
        else if (i % 3 == 1)
            CHECK(munmap(pages[i], PAGE) == 0);
    }
}

/* Input that does not compress. Reading a file again and again is faster than making more. */
static void megabytes(long amount)
{
    static uint64_t block[MEGABYTE / sizeof(uint64_t)];
    int file = memfd_create("noise", 0);
    for (int i = 0; i < 8; i++)
        CHECK(getrandom(block, MEGABYTE, 0) == MEGABYTE && write(file, block, MEGABYTE) == MEGABYTE);
    for (long i = 0; i < amount; i++) {
        CHECK(pread(file, block, MEGABYTE, i % 8 * MEGABYTE) == MEGABYTE);
        mix(block[i % PAGE]);
    }
}

/* `amount` gigabytes, of which two pages are touched. */
static void sparse(long amount, int flags, int is_file)
{
    size_t length = (size_t)amount << 30;
    int file = is_file ? open(".", O_TMPFILE | O_RDWR, 0600) : -1;
    uint64_t time = now();
    CHECK(!is_file || (ftruncate(file, length) == 0 && pwrite(file, &time, sizeof time, length / 2) > 0));
    flags |= MAP_NORESERVE | (is_file ? 0 : MAP_ANONYMOUS);
    uint64_t *words = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(words != MAP_FAILED);
    words[0] = time;
    mix(words[length / 2 / sizeof *words] + words[0]);
}

int main(int count, char **words)
{
    CHECK(count == 3);
    const char *kind = words[1];
    long amount = atol(words[2]);
    if (!strcmp(kind, "seconds"))
        seconds(amount);
    else if (!strcmp(kind, "events"))
        events(amount);
    else if (!strcmp(kind, "processes"))
        processes(amount);
    else if (!strcmp(kind, "mappings"))
        mappings(amount);
    else if (!strcmp(kind, "megabytes"))
        megabytes(amount);
    else
        sparse(amount, strstr(kind, "shared") ? MAP_SHARED : MAP_PRIVATE, strstr(kind, "file") != NULL);
    if (amount > 0)
        printf("%016lx\n", sum);
    return 0;
}
