/* Code that runs long enough to be laid out anew, while it faults, takes signals, runs on two
   threads and is patched in three ways. Each patch must show at once. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

enum { ROUNDS = 3000000, PAGE = 4096 };

int addend(void);
__asm__(".text; .p2align 12; addend: mov $1, %eax; ret; .p2align 12");

static __thread sigjmp_buf recovery;
static volatile long alarms;

static long twice(long value) { return 2 * value; }
static long negated(long value) { return -value; }
static long (*volatile steps[2])(long) = {twice, negated};

static void on_fault(int signal) { siglongjmp(recovery, signal); }
static void on_alarm(int signal) { alarms += signal; }

static __attribute__((noinline)) long stretch(const volatile long *last)
{
    static const long nothing;
    long sum = 0;
    for (long round = 0; round < ROUNDS / 10; round++)
        sum += steps[round & 1](addend()) + *(round + 1 < ROUNDS / 10 ? &nothing : last);
    return sum;
}

/* Each pair of rounds adds 2 * addend - addend. */
static void *run(void *expected)
{
    static const long zero;
    for (volatile int turn = 0; turn < 5; turn++) {
        if (!sigsetjmp(recovery, 1)) {
            stretch(NULL);
            abort();
        }
        if (stretch(&zero) != (intptr_t)expected * (ROUNDS / 20))
            abort();
    }
    return NULL;
}

int main(void)
{
    signal(SIGSEGV, on_fault);
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
    pthread_t other;
    pthread_create(&other, NULL, run, (void *)1);
    run((void *)1);
    pthread_join(other, NULL);

    char *code = (char *)addend;
    int memory = open("/proc/self/mem", O_RDWR);
    if (pwrite(memory, "\2", 1, (off_t)(code + 1)) != 1)
        return 1;
    run((void *)2);

    madvise(code, PAGE, MADV_DONTNEED);
    run((void *)1);

    mprotect(code, PAGE, PROT_READ | PROT_WRITE);
    code[1] = 3;
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    run((void *)3);
    printf("%ld\n", alarms);
    return 0;
}
