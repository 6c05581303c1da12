/* A timer handler abandons a computation with siglongjmp, which must restore the signal mask. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/time.h>

#include "check.h"

enum { ROUNDS = 10 };

static sigjmp_buf timeout;
static volatile uint64_t steps, state = 1;

static void on_alarm(int number)
{
    siglongjmp(timeout, number);
}

static void compute_until_alarm(void)
{
    if (sigsetjmp(timeout, 1))
        return;
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 700}, NULL) == 0);
    for (steps = 0; steps < 20000000000; steps++)
        state = state * 2862933555777941757u + 3037000493u;
    errx(1, "the alarm never came");
}

int main(void)
{
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        sigset_t mask;
        compute_until_alarm();
        CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGALRM));
        printf("steps %lu state %016lx\n", steps, state);
    }
    return 0;
}
