/* Ignored signals wake a traced task, but must not cut short a wait, a sleep or a pipe write. */
#include "support.h"
#include <sys/epoll.h>

enum { LARGE = 1 << 20, WAIT_MS = 15 };

static char buffer[LARGE];

static void pester_and_drain(int channel)
{
    for (long left = LARGE; left > 0;) {
        kill(getppid(), SIGCHLD);
        kill(getppid(), SIGWINCH);
        kill(getppid(), SIGUSR1);
        if (poll(&(struct pollfd){channel, POLLIN}, 1, 1) == 1) {
            long got = read(channel, buffer, 8 * PAGE);
            CHECK(got > 0 && all_bytes_are(buffer, got, 'x'));
            left -= got;
        }
    }
    _exit(0);
}

int main(void)
{
    int channel[2];
    CHECK(pipe(channel) == 0 && signal(SIGUSR1, SIG_IGN) != SIG_ERR);
    pid_t child = checked_fork();
    if (child == 0) {
        close(channel[1]);
        pester_and_drain(channel[0]);
    }
    long start = nanoseconds();
    sigset_t never = only(SIGUSR2);
    struct timespec delay = {0, WAIT_MS * 1000000};
    CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, WAIT_MS) == 0);
    CHECK(nanosleep(&delay, NULL) == 0 && poll(NULL, 0, WAIT_MS) == 0);
    CHECK_FAILS(sigtimedwait(&never, NULL, &delay), EAGAIN);
    long waited = nanoseconds() - start;
    CHECK(waited >= 4 * delay.tv_nsec);
    CHECK(write(channel[1], memset(buffer, 'x', LARGE), LARGE) == LARGE);
    CHECK(reap(child) == 0);
    SAY("waited %ld", waited);
    return 0;
}
