/* setitimer signals land in a tight loop; the handler checks that the saved rip is one of the
 * loop's instructions and that the saved registers agree with it. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <ucontext.h>

#include "check.h"

enum { SAMPLES = 20, MAX_TICKS = 400 };

void spin(volatile sig_atomic_t *stop);
extern const char at_inc[], at_add[], at_cmp[], at_jump[];
__asm__(".pushsection .text\n"
        "spin:    xor %eax, %eax\n"
        "         xor %edx, %edx\n"
        "at_inc:  inc %rax\n"
        "at_add:  add $3, %rdx\n"
        "at_cmp:  cmpl $0, (%rdi)\n"
        "at_jump: je at_inc\n"
        "         ret\n"
        ".popsection");

static volatile sig_atomic_t stop, taken, ticks;
static volatile struct { long offset, laps; } samples[SAMPLES];

static void arm(void)
{
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL) == 0);
}

static void on_alarm(int number, siginfo_t *info, void *context)
{
    const greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
    const char *rip = (const char *)regs[REG_RIP];
    CHECK(number == SIGALRM && info->si_signo == SIGALRM);
    if (rip >= at_inc && rip <= at_jump) {
        CHECK(rip == at_inc || rip == at_add || rip == at_cmp || rip == at_jump);
        CHECK(regs[REG_RDX] == 3 * (regs[REG_RAX] - (rip == at_add)));
        samples[taken].offset = rip - at_inc;
        samples[taken++].laps = regs[REG_RAX];
    }
    if (taken == SAMPLES || ++ticks == MAX_TICKS)
        stop = 1;
    else
        arm();
}

int main(void)
{
    struct sigaction action = {.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0);
    arm();
    spin(&stop);
    CHECK(taken == SAMPLES);
    for (int i = 0; i < SAMPLES; i++)
        printf("rip +%ld lap %ld\n", samples[i].offset, samples[i].laps);
    return 0;
}
