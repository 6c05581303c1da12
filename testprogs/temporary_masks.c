/* Calls that swap the signal mask while they wait. The handler runs under the temporary mask, and
 * its context holds the original one. */
#include "support.h"
#include <sys/epoll.h>

static volatile int handled;

static void on_signal(int number, siginfo_t *info, void *context)
{
    const sigset_t *saved = &((ucontext_t *)context)->uc_sigmask;
    CHECK(is_blocked(SIGUSR2) && !is_blocked(SIGHUP));
    CHECK(sigismember(saved, SIGALRM) && sigismember(saved, SIGHUP) && !sigismember(saved, SIGUSR2));
    CHECK(REGISTERS(context)[REG_RAX] == -EINTR);
    handled++;
}

static int wait_with(int method, const sigset_t *mask)
{
    struct timespec long_time = {600, 0};
    switch (method) {
    case 0: return sigsuspend(mask);
    case 1: return ppoll(NULL, 0, &long_time, mask);
    case 2: return pselect(0, NULL, NULL, NULL, &long_time, mask);
    default: return epoll_pwait(epoll_create1(0), &(struct epoll_event){}, 1, -1, mask);
    }
}

int main(void)
{
    sigset_t temporary = only(SIGUSR2);
    handle(SIGALRM, on_signal, SA_RESTART);
    change_mask(SIG_BLOCK, SIGALRM);
    change_mask(SIG_BLOCK, SIGHUP);
    for (int round = 0; round < 8; round++) {
        if (round % 2)
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL);
        else
            raise(SIGALRM);
        CHECK_FAILS(wait_with(round / 2, &temporary), EINTR);
        CHECK(handled == round + 1 && is_blocked(SIGALRM) && !is_blocked(SIGUSR2));
    }
    CHECK(ppoll(NULL, 0, &(struct timespec){0, 1000}, &temporary) == 0 && !is_blocked(SIGUSR2));
    SAY("done at %ld", nanoseconds());
    return 0;
}
