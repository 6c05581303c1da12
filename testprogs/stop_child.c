/* A child with running and blocked threads is stopped and continued. Its parent sees each change,
 * and its interrupted read carries on. */
#include "support.h"

int main(void)
{
    int to_child[2], to_parent[2], status;
    char byte;
    CHECK(pipe(to_child) == 0 && pipe(to_parent) == 0);
    pid_t child = checked_fork();
    if (child == 0) {
        close(to_child[1]);
        start_thread(spin_forever, NULL);
        while (read(to_child[0], &byte, 1) == 1)
            CHECK(write(to_parent[1], &byte, 1) == 1);
        _exit(1);
    }
    for (char round = 0; round < 3; round++) {
        siginfo_t info;
        CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
        CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
        CHECK(write(to_child[1], &round, 1) == 1);
        CHECK(poll(&(struct pollfd){to_parent[0], POLLIN}, 1, 5) == 0);
        CHECK(kill(child, SIGCONT) == 0 && waitid(P_PID, child, &info, WCONTINUED) == 0);
        CHECK(info.si_code == CLD_CONTINUED && read(to_parent[0], &byte, 1) == 1 && byte == round);
    }
    CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    CHECK(kill(child, SIGKILL) == 0 && reap(child) == W_EXITCODE(0, SIGKILL));
    SAY("child %d", child);
    return 0;
}
