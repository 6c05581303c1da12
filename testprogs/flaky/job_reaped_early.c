/* Parent and child, through a signal: a shell enters a job in its table after the fork, so the
 * SIGCHLD handler can reap a child that it does not know, and the job never ends. Fails by
 * hanging. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

static volatile sig_atomic_t foreground_job;
static sigset_t child_only;

static void reap(int number)
{
    (void)number;
    int saved = errno;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        if (pid == foreground_job)
            foreground_job = 0;
    errno = saved;
}

static void start_job(int steps)
{
#ifdef FIXED
    sigprocmask(SIG_BLOCK, &child_only, NULL);
#endif
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        work(0, steps);
        _exit(0);
    }
    foreground_job = pid;
}

static void wait_for_job(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_BLOCK, &child_only, NULL);
    while (foreground_job != 0)
        sigsuspend(&none);
    sigprocmask(SIG_UNBLOCK, &child_only, NULL);
}

int main(void)
{
    sigemptyset(&child_only);
    sigaddset(&child_only, SIGCHLD);
    CHECK(sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap}, NULL) == 0);
    start_job(6000);
    wait_for_job();
    return 0;
}
