/* What dies, and of what, when seccomp forbids a call. */
#include "support.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static volatile bool has_survived;

static void *make_forbidden_call(void *verdict)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, (uintptr_t)verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) == 0);
    syscall(SYS_getppid);
    has_survived = true;
    return NULL;
}

static int status_after(uintptr_t verdict, bool in_thread)
{
    pid_t child = checked_fork();
    if (child != 0)
        return reap(child);
    if (in_thread)
        join_thread(start_thread(make_forbidden_call, (void *)verdict));
    else
        make_forbidden_call((void *)verdict);
    _exit(has_survived);
}

int main(void)
{
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(status_after(SECCOMP_RET_KILL_THREAD, true) == 0);
    CHECK(WTERMSIG(status_after(SECCOMP_RET_KILL_THREAD, false)) == SIGSYS);
    CHECK(WTERMSIG(status_after(SECCOMP_RET_KILL_PROCESS, true)) == SIGSYS);

    pid_t child = checked_fork();
    if (child == 0) {
        /* Under a container's filter, strict mode cannot be entered. */
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
            raise(SIGKILL);
        syscall(SYS_getppid);
        syscall(SYS_exit, 0);
    }
    CHECK(WTERMSIG(reap(child)) == SIGKILL);
    SAY("%d", child);
    return 0;
}
