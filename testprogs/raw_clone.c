/* clone with flags that libc never combines: a process in its parent's memory, a pidfd, thread
 * ids stored by the kernel, and no exit signal. */
#include "support.h"

static volatile pid_t parent_copy, child_copy, seen_by_child;
static volatile int turn;

static int share_memory(void *unused)
{
    seen_by_child = child_copy;
    turn = 1;
    while (turn != 2) {}
    return 5;
}

static int own_memory(void *unused)
{
    return child_copy == getpid() && parent_copy == 0 ? 6 : 1;
}

int main(void)
{
    char *stack = map_pages(16, RW) + 16 * PAGE;
    int store_ids = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
    pid_t child = clone(own_memory, stack, store_ids, NULL, &parent_copy, NULL, &child_copy);
    CHECK(child > 0 && parent_copy == child);
    CHECK_FAILS(waitpid(child, NULL, 0), ECHILD);
    CHECK(reap(child) == W_EXITCODE(6, 0) && child_copy == 0);

    child = clone(share_memory, stack, CLONE_VM | store_ids | SIGCHLD, NULL, &parent_copy, NULL,
                  &child_copy);
    CHECK(child > 0 && parent_copy == child);
    long spins = 0;
    while (turn != 1)
        spins++;
    turn = 2;
    CHECK(reap(child) == W_EXITCODE(5, 0) && seen_by_child == child && child_copy == 0);

    int pidfd = -1;
    siginfo_t info;
    child = syscall(SYS_clone, CLONE_PIDFD | SIGCHLD, NULL, &pidfd, NULL, NULL);
    if (child == 0)
        sleep_forever(NULL);
    CHECK(child > 0 && pidfd > 2 && syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0) == 0);
    CHECK(poll(&(struct pollfd){pidfd, POLLIN}, 1, -1) == 1);
    CHECK(waitid(P_PID, child, &info, WEXITED) == 0 && info.si_code == CLD_KILLED);
    CHECK_FAILS(clone(own_memory, stack, CLONE_THREAD, NULL), EINVAL);
    SAY("child %d, %ld spins", info.si_pid, spins);
    return 0;
}
