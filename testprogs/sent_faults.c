/* The signals of faults are like any others when they are sent: they can be waited for, and can
 * carry the code of a real fault, as when a crash handler raises one again. */
#include "support.h"
#include <sys/signalfd.h>

static volatile int last_code, caught;

static void note(int number, siginfo_t *info, void *context)
{
    last_code = info->si_code;
    caught = number;
}

static void send_as_fault(int number, int code)
{
    siginfo_t info = {.si_signo = number, .si_code = code};
    CHECK(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, &info) == 0);
}

static void try(int number, int code)
{
    sigset_t set = only(number), none;
    sigemptyset(&none);
    handle(number, note, 0);
    send_as_fault(number, code);
    CHECK(caught == number && last_code == code);

    caught = 0;
    change_mask(SIG_BLOCK, number);
    CHECK(raise(number) == 0 && poll(NULL, 0, 1) == 0 && is_pending(number));
    CHECK(sigtimedwait(&set, NULL, &(struct timespec){0}) == number && !is_pending(number));

    send_as_fault(number, code);
    struct pollfd source = {signalfd(-1, &set, 0), POLLIN};
    struct signalfd_siginfo taken;
    CHECK(poll(&source, 1, 0) == 1 && read(source.fd, &taken, sizeof taken) == sizeof taken);
    CHECK(taken.ssi_code == code && !is_pending(number) && !caught);

    CHECK(kill(getpid(), number) == 0);
    CHECK_FAILS(sigsuspend(&none), EINTR);
    CHECK(caught == number && is_blocked(number) && !is_pending(number));
    change_mask(SIG_UNBLOCK, number);

    pid_t child = checked_fork();
    if (child == 0) {
        signal(number, SIG_DFL);
        send_as_fault(number, code);
        _exit(0);
    }
    CHECK(WTERMSIG(reap(child)) == number);
    SAY("%d died of signal %d", child, number);
}

int main(void)
{
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
    try(SIGSEGV, SEGV_MAPERR);
    try(SIGBUS, BUS_ADRERR);
    try(SIGILL, ILL_ILLOPN);
    try(SIGFPE, FPE_INTDIV);
    try(SIGTRAP, SI_KERNEL);
    return 0;
}
