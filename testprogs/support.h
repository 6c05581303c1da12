/* Set-up that many test programs share. Include it first. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "check.h"

#ifndef W_EXITCODE /* musl lacks it. */
#define W_EXITCODE(status, signal) ((status) << 8 | (signal))
#endif

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)
#define ASSEMBLY(text) __asm__(".pushsection .text\n" text "\n.popsection")

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, RWX = RW | RX };
enum { CF = 1, PF = 4, AF = 0x10, ZF = 0x40, SF = 0x80, DF = 0x400, OF = 0x800 };
enum { ARITHMETIC_FLAGS = CF | PF | AF | ZF | SF | OF };

static inline uint64_t entropy(void)
{
    uint64_t value;
    CHECK(getrandom(&value, sizeof value, 0) == sizeof value);
    return value;
}

static inline uint64_t digest(const void *bytes, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325u;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3u;
    return hash;
}

static inline bool all_bytes_are(const void *bytes, size_t size, int value)
{
    for (size_t i = 0; i < size; i++)
        if (((const unsigned char *)bytes)[i] != value)
            return false;
    return true;
}

static inline long nanoseconds(void)
{
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Prints at once, so that no later fork, exec or signal repeats or loses the line. */
#define SAY(format, ...) CHECK(dprintf(STDOUT_FILENO, format "\n", ##__VA_ARGS__) > 0)

static inline char *map_pages(size_t pages, int protection)
{
    void *start = mmap(NULL, pages * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return (char *)start;
}

/* A regular file that has already lost its name. */
static inline int scratch_file(void)
{
    char name[] = "/tmp/testprog-XXXXXX";
    int fd = mkstemp(name);
    CHECK(fd >= 0 && unlink(name) == 0);
    return fd;
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags)
{
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | flags;
    CHECK(sigaction(number, &action, NULL) == 0);
}

static inline void do_nothing(int number, siginfo_t *info, void *context) {}

static inline sigset_t only(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static inline void change_mask(int how, int number)
{
    sigset_t set = only(number);
    CHECK(pthread_sigmask(how, &set, NULL) == 0);
}

static inline bool is_blocked(int number)
{
    sigset_t set;
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &set) == 0);
    return sigismember(&set, number);
}

static inline bool is_pending(int number)
{
    sigset_t set;
    CHECK(sigpending(&set) == 0);
    return sigismember(&set, number);
}

/* Raises SIGALRM at this interval; 0 turns it off. */
static inline void alarm_every(long microseconds)
{
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static inline stack_t use_alternate_stack(int flags)
{
    stack_t stack = {map_pages(32, RW), flags, 32 * PAGE};
    CHECK(sigaltstack(&stack, NULL) == 0);
    return stack;
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static inline void *join_thread(pthread_t thread)
{
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

static inline void *spin_forever(void *unused)
{
    for (volatile long laps = 0;; laps = laps + 1) {}
    return NULL;
}

static inline void *sleep_forever(void *unused)
{
    for (;;)
        pause();
    return NULL;
}

static inline pid_t checked_fork(void)
{
    pid_t child = fork();
    CHECK(child >= 0);
    return child;
}

/* The child's wait status. */
static inline int reap(pid_t child)
{
    int status;
    while (waitpid(child, &status, __WALL) != child)
        CHECK(errno == EINTR);
    return status;
}

/* Asks the kernel, because a recorder may hide a feature from cpuid and must still cope with it. */
static inline bool cpu_has(const char *feature)
{
    static char line[16384];
    FILE *info = fopen("/proc/cpuinfo", "r");
    CHECK(info);
    while (fgets(line, sizeof line, info) && strncmp(line, "flags", 5) != 0) {}
    fclose(info);
    for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n"))
        if (strcmp(word, feature) == 0)
            return true;
    return false;
}

typedef int (*int_function)(void);

/* Writes `mov $value, %eax; ret`. */
static inline int_function emit_constant(char *code, int value)
{
    code[0] = (char)0xb8;
    memcpy(code + 1, &value, sizeof value);
    code[5] = (char)0xc3;
    __asm__ volatile("" ::: "memory");
    return (int_function)code;
}
