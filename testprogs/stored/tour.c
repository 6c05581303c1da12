/* Makes as many kinds of record as it can in a small trace, and then crashes. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, ROUNDS = 6 };

static volatile long counter, alarms;
static sigjmp_buf recovery;
static int never[2];
static int *target = &never[0];

static void count_alarm(int number) { alarms++; }
static void recover(int number) { siglongjmp(recovery, 1); }
static void *wait_forever(void *byte) { return (void *)read(never[0], &byte, 1); }

static void *count(void *cell)
{
    for (int i = 0; i < 3000000; i++)
        ++*(volatile long *)cell;
    return NULL;
}

static void race(void)
{
    pthread_t other;
    pthread_create(&other, NULL, count, (void *)&counter);
    count((void *)&counter);
    pthread_join(other, NULL);
    dprintf(1, "counter %ld\n", counter);
}

static void take_signals(void)
{
    long laps = 0, before = alarms;
    signal(SIGALRM, count_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
    while (alarms == before)
        laps++;
    signal(SIGSEGV, recover);
    if (!sigsetjmp(recovery, 1))
        *(volatile int *)8 = 1;
    signal(SIGSEGV, SIG_DFL);
    dprintf(2, "alarm after %ld laps\n", laps);
}

static void map_memory(void)
{
    unsigned char *code = mmap(NULL, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\xb8....\xc3", 6);
    getrandom(code + 1, 4, 0);
    code = mremap(code, PAGE, 64 * PAGE, MREMAP_MAYMOVE);
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    int fd = open("data", O_RDWR | O_CREAT | O_TRUNC, 0600), value = ((int (*)(void))code)();
    write(fd, &value, sizeof value);
    int *file = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    dprintf(1, "generated %x, mapped %x\n", value, *file);
    madvise(code, PAGE, MADV_DONTNEED);
    munmap(code, 64 * PAGE);
    munmap(file, PAGE);
    close(fd);
}

static void have_children(char *self)
{
    volatile long *shared = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    for (int i = 0; i < 20; i++)
        ++*shared;
    if (child == 0)
        _exit(3);
    waitpid(child, NULL, 0);
    dprintf(1, "shared %ld\n", *shared);
    munmap((void *)shared, PAGE);
    posix_spawn(&child, self, NULL, NULL, (char *[]){self, "child", NULL}, NULL);
    waitpid(child, NULL, 0);
}

static void ask_the_machine(void)
{
    unsigned words[4];
    struct timespec now;
    __cpuid(1, words[0], words[1], words[2], words[3]);
    clock_gettime(CLOCK_MONOTONIC, &now);
    dprintf(1, "features %x, cycles %llu, third %Lf\n", words[2], __rdtsc(), now.tv_nsec / 3.0L);
}

int main(int count, char **arguments)
{
    if (count > 1) {
        ask_the_machine();
        return 0;
    }
    pthread_t sleeper;
    pipe(never);
    pthread_create(&sleeper, NULL, wait_forever, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        race();
        take_signals();
        map_memory();
        have_children(arguments[0]);
        usleep(20000);
    }
    target = NULL;  /* CLEARS */
    return *target; /* CRASHES */
}
