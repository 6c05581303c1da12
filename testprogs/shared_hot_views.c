/* Threads run code from a shared view, across a page boundary, while another process patches it. */
#include "race.h"

enum { CALLS = 20000 };

static char *executable;

static uint64_t call_often(int id)
{
    uint64_t seen = 0;
    for (int call = 0; call < CALLS; call++) {
        int value = ((int_function)executable)();
        CHECK(value >= 0 && value < 3);
        /* The patched byte is read as data too. */
        seen = fold(seen, value + 3 * ((volatile char *)executable)[1]);
    }
    return seen;
}

int main(void)
{
    int fd = memfd_create("code", 0);
    CHECK(fd >= 0 && ftruncate(fd, 2 * PAGE) == 0);
    volatile char *writable = (char *)map_shared(2, RW, fd) + PAGE - 3;
    executable = (char *)map_shared(2, RX, fd) + PAGE - 3;
    emit_constant((char *)writable, 0);

    pid_t parent = getpid(), patcher = checked_fork();
    for (int value = 0; patcher == 0; value++) {
        writable[1] = value % 3;
        usleep(20);
        if (getppid() != parent)
            _exit(1);
    }
    race_threads("calls", call_often);
    CHECK(kill(patcher, SIGTERM) == 0 && reap(patcher) == SIGTERM);
    return 0;
}
