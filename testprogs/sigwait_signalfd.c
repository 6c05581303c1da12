/* Blocked signals are taken with sigwait and signalfd, by the right thread, and run no handler. */
#include "support.h"
#include <sys/signalfd.h>

static void must_not_run(int number, siginfo_t *info, void *context) { _exit(1); }

static void *take_one(void *number)
{
    int taken;
    sigset_t wanted = only((long)number);
    CHECK(sigwait(&wanted, &taken) == 0);
    return (void *)(long)taken;
}

int main(void)
{
    const int numbers[] = {SIGUSR1, SIGCHLD, SIGPIPE, SIGRTMIN};
    for (int i = 0; i < COUNT(numbers); i++) {
        void *number = (void *)(long)numbers[i];
        handle(numbers[i], must_not_run, 0);
        change_mask(SIG_BLOCK, numbers[i]);
        pthread_t thread = start_thread(take_one, number);
        usleep(500);
        CHECK((i % 2 ? pthread_kill(thread, numbers[i]) : kill(getpid(), numbers[i])) == 0);
        CHECK(join_thread(thread) == number);
    }
    sigset_t wanted = only(SIGCHLD);
    CHECK_FAILS(sigtimedwait(&wanted, NULL, &(struct timespec){0, 1000}), EAGAIN);

    struct signalfd_siginfo info;
    int signals = signalfd(-1, &wanted, 0);
    pid_t child = checked_fork();
    if (child == 0)
        _exit(12);
    CHECK(read(signals, &info, sizeof info) == sizeof info);
    CHECK(info.ssi_pid == (uint32_t)child && info.ssi_code == CLD_EXITED && info.ssi_status == 12);

    /* Ignoring a pending signal discards it. */
    CHECK(raise(SIGUSR1) == 0 && is_pending(SIGUSR1));
    CHECK(signal(SIGUSR1, SIG_IGN) != SIG_ERR && !is_pending(SIGUSR1));
    SAY("child %u", info.ssi_pid);
    return 0;
}
