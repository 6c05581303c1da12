/* Masks, pending signals and ignored signals survive exec; handlers and the alternate stack do
 * not. That holds too for the fault signals, which a recorder needs for itself. */
#include "support.h"

static const int ignored[] = {SIGHUP, SIGBUS, SIGTRAP, SIGSYS, 64};
static const int blocked[] = {SIGUSR1, SIGSEGV, SIGILL, 63};

int main(int argc, char **argv)
{
    if (argc == 1) {
        for (int i = 0; i < COUNT(ignored); i++)
            signal(ignored[i], SIG_IGN);
        for (int i = 0; i < COUNT(blocked); i++)
            change_mask(SIG_BLOCK, blocked[i]);
        handle(SIGUSR1, do_nothing, SA_ONSTACK);
        use_alternate_stack(0);
        CHECK(sigqueue(getpid(), SIGUSR1, (union sigval){77}) == 0);
        execl("/proc/self/exe", argv[0], "again", NULL);
        err(1, "exec");
    }
    struct sigaction action;
    for (int i = 0; i < COUNT(ignored); i++) {
        CHECK(sigaction(ignored[i], NULL, &action) == 0 && action.sa_handler == SIG_IGN);
        CHECK(raise(ignored[i]) == 0);
    }
    for (int i = 0; i < COUNT(blocked); i++)
        CHECK(is_blocked(blocked[i]));
    CHECK(!is_blocked(SIGUSR2) && is_pending(SIGUSR1));
    CHECK(sigaction(SIGUSR1, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE);
    siginfo_t info;
    sigset_t wanted = only(SIGUSR1);
    CHECK(sigwaitinfo(&wanted, &info) == SIGUSR1 && info.si_value.sival_int == 77);
    SAY("sent by %d", info.si_pid);
    return 0;
}
