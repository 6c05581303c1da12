/* An emulator has its system calls raise SIGSYS, and answers them itself. */
#include "support.h"
#include <sys/prctl.h>

enum { SET_DISPATCH = 59, OFF = 0, ON = 1, ALLOW = 0, BLOCK = 1, FOREIGN_CALL = 0xe000 };
static volatile char selector;

static void answer(int number, siginfo_t *info, void *context)
{
    selector = ALLOW;
    CHECK(info->si_code == 2 && REGISTERS(context)[REG_RAX] == info->si_syscall);
    CHECK((greg_t)info->si_call_addr == REGISTERS(context)[REG_RIP]);
    REGISTERS(context)[REG_RAX] = info->si_syscall + REGISTERS(context)[REG_RDI];
}

static long caught(long number, long argument)
{
    selector = BLOCK;
    return syscall(number, argument);
}

int main(void)
{
    handle(SIGSYS, answer, 0);
    CHECK_FAILS(prctl(SET_DISPATCH, OFF, 1, 0, 0), EINVAL);
    if (prctl(SET_DISPATCH, ON, 0, 0, &selector) != 0) {
        SAY("this kernel is too old");
        /* PR_GET_AUXV came later, so a kernel that has that has this. */
        return prctl(0x41555856, NULL, 0, 0, 0) >= 0;
    }
    long value = entropy() >> 32;
    CHECK(caught(FOREIGN_CALL, value) == FOREIGN_CALL + value);
    CHECK(caught(SYS_getpid, 0) == SYS_getpid && syscall(SYS_getpid) == getpid());

    pid_t child = checked_fork();
    if (child == 0) {
        CHECK_FAILS(caught(SYS_close, -1), EBADF);
        CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
        selector = 2;
        CHECK(prctl(SET_DISPATCH, ON, 0, 0, &selector) == 0);
        _exit(0);
    }
    CHECK(WTERMSIG(reap(child)) == SIGSYS);

    /* Calls from the range that it names go through. */
    CHECK(prctl(SET_DISPATCH, ON, (char *)syscall, PAGE, &selector) == 0);
    CHECK_FAILS(caught(SYS_close, -1), EBADF);
    selector = ALLOW;
    CHECK(prctl(SET_DISPATCH, OFF, 0, 0, 0) == 0);
    SAY("%lx", value);
    return 0;
}
