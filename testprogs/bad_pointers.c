/* Bad pointers give EFAULT or a short count and never a signal, with one thread and with two. */
#include "support.h"
#include <linux/futex.h>

static void pass_bad_pointers(void)
{
    char *wall = map_pages(2, RW) + PAGE, *read_only = map_pages(1, PROT_READ), text[8];
    int channel[2], file = scratch_file();
    CHECK(mprotect(wall, PAGE, PROT_NONE) == 0 && pipe(channel) == 0);
    CHECK(write(channel[1], "data", 4) == 4 && write(file, "0123456789", 10) == 10);
    const char *unreadable[] = {wall, (char *)8, (char *)-PAGE};
    for (int i = 0; i < COUNT(unreadable); i++) {
        const char *bad = unreadable[i];
        CHECK_FAILS(syscall(SYS_read, channel[0], bad, 4), EFAULT);
        CHECK_FAILS(syscall(SYS_pwrite64, file, bad, 4, 0), EFAULT);
        CHECK_FAILS(syscall(SYS_readv, channel[0], bad, 1), EFAULT);
        CHECK_FAILS(syscall(SYS_openat, AT_FDCWD, bad, O_RDONLY), EFAULT);
        CHECK_FAILS(syscall(SYS_fstat, file, bad), EFAULT);
        CHECK_FAILS(syscall(SYS_poll, bad, 1, 0), EFAULT);
        CHECK_FAILS(syscall(SYS_nanosleep, bad, NULL), EFAULT);
        CHECK_FAILS(syscall(SYS_clock_gettime, CLOCK_REALTIME, bad), EFAULT);
        CHECK_FAILS(syscall(SYS_futex, bad, FUTEX_WAIT_PRIVATE, 0, NULL), EFAULT);
        CHECK_FAILS(syscall(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8), EFAULT);
        CHECK_FAILS(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, bad, 8), EFAULT);
        CHECK_FAILS(syscall(SYS_rt_sigsuspend, bad, 8), EFAULT);
        CHECK_FAILS(syscall(SYS_sigaltstack, bad, NULL), EFAULT);
    }
    CHECK_FAILS(syscall(SYS_read, channel[0], read_only, 4), EFAULT);
    /* The failed reads took nothing from the pipe. */
    CHECK(read(channel[0], text, sizeof text) == 4 && memcmp(text, "data", 4) == 0);
    /* A count that overstates the buffer is harmless while the data fits. */
    CHECK(syscall(SYS_pread64, file, wall - 10, 1 << 20, 0) == 10 && wall[-1] == '9');
    long partial = syscall(SYS_pread64, file, wall - 4, 10, 0);
    CHECK(partial <= 4);
    SAY("wall %p, partial %ld, %.4s", wall, partial, wall - 4);
}

int main(void)
{
    pass_bad_pointers();
    start_thread(sleep_forever, NULL);
    pass_bad_pointers();
    return 0;
}
