/* A seccomp filter fails chosen calls, in this thread, a new one and a child. It also denies
 * calls that the program never makes but a runtime inside it might. */
#include "support.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

static void *expect_filtered(void *unused)
{
    CHECK_FAILS(syscall(SYS_getppid), EDOM);
    CHECK_FAILS(close(777), EXDEV);
    CHECK_FAILS(close(778), EBADF);
    CHECK(prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER);
    SAY("%d is filtered", gettid());
    return NULL;
}

int main(void)
{
    struct sock_filter rules[] = {
        LOAD(nr),
        SKIP_UNLESS(SYS_getppid, 1), RETURN(SECCOMP_RET_ERRNO | EDOM),
        SKIP_UNLESS(SYS_shmat, 1), RETURN(SECCOMP_RET_ERRNO | EPERM),
        SKIP_UNLESS(SYS_sigaltstack, 1), RETURN(SECCOMP_RET_ERRNO | EPERM),
        SKIP_UNLESS(SYS_close, 3), LOAD(args[0]),
        SKIP_UNLESS(777, 1), RETURN(SECCOMP_RET_ERRNO | EXDEV),
        RETURN(SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) == 0);
    expect_filtered(NULL);
    join_thread(start_thread(expect_filtered, NULL));
    pid_t child = checked_fork();
    expect_filtered(NULL);
    CHECK(child == 0 || reap(child) == 0);
    return 0;
}
