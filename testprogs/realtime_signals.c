/* Real-time signals queue with their values and arrive in order, both as a backlog and from
 * another process while this one spins. */
#include "support.h"

enum { BATCH = 100 };

static volatile int received[2];
static volatile uint64_t laps, arrivals;

static void on_signal(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_code == SI_QUEUE && info->si_uid == getuid());
    CHECK(info->si_value.sival_int == received[number == SIGRTMAX]++);
    arrivals = arrivals * 31 + laps + info->si_pid;
}

static void send_batch(pid_t target, int from)
{
    for (int i = from; i < from + BATCH; i++) {
        CHECK(sigqueue(target, SIGRTMAX, (union sigval){i}) == 0);
        CHECK(sigqueue(target, SIGRTMIN, (union sigval){i}) == 0);
    }
}

int main(void)
{
    sigset_t all, before;
    sigfillset(&all);
    handle(SIGRTMIN, on_signal, 0);
    handle(SIGRTMAX, on_signal, 0);
    sigprocmask(SIG_BLOCK, &all, &before);
    send_batch(getpid(), 0);
    CHECK(received[0] == 0 && received[1] == 0);
    sigprocmask(SIG_SETMASK, &before, NULL);
    CHECK(received[0] == BATCH && received[1] == BATCH);

    pid_t child = checked_fork();
    if (child == 0) {
        send_batch(getppid(), BATCH);
        _exit(0);
    }
    while (received[0] + received[1] < 4 * BATCH)
        laps++;
    CHECK(reap(child) == 0);
    SAY("arrivals %016lx", arrivals);
    return 0;
}
