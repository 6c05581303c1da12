/* Calls with at most one buffer, at the edges of what that can be. Between the two calls of
 * getppid, every run makes the same calls at the same addresses, and only the time differs. */
#include "support.h"
#include <sys/epoll.h>
#include <sys/socket.h>

enum { PAGES = 32, LARGE = 20 * PAGE };

static char *const area = (char *)0x20000000, *const end = (char *)0x20000000 + PAGES * PAGE;

/* Arguments that a call does not take hold rubbish. */
#define CALL(name, ...) CALL_WITH(SYS_##name, __VA_ARGS__, 7, 7, 7, 7, 7, 7)
#define CALL_WITH(number, a, b, c, d, e, f, ...) \
    syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static void use_file(int file)
{
    CHECK(CALL(write, file, area, LARGE) == LARGE && CALL(write, file, area, 0) == 0);
    CHECK(CALL(lseek, file, -5, SEEK_END) == LARGE - 5);
    CHECK(CALL(read, file, area + 1, 100) == 5 && CALL(read, file, area, 100) == 0);
    CHECK(CALL(pread64, file, area + 3, 512, LARGE - 9) == 9);
    CHECK(CALL(pread64, file, area + 5, LARGE, 0) == LARGE);
    CHECK(CALL(pread64, file, end - 8, 8, 1) == 8 && CALL(pread64, file, end - 8, 99, 2) == 8);
    CHECK_FAILS(CALL(pread64, file, end, 8, 0), EFAULT);
    CHECK_FAILS(CALL(pread64, file, NULL, 8, 0), EFAULT);
    CHECK_FAILS(CALL(read, 999, area, 8), EBADF);
    CHECK_FAILS(CALL(write, 999, area, 8), EBADF);
    CHECK_FAILS(CALL(write, file, end, 8), EFAULT);
}

static void use_sockets(int near, int far, int watcher)
{
    CHECK_FAILS(CALL(recvfrom, near, area, 64, MSG_DONTWAIT, NULL, NULL), EAGAIN);
    CHECK(CALL(epoll_wait, watcher, area, 4, 1) == 0);
    CHECK(CALL(sendto, far, area + 9, 40, 0, NULL, 0) == 40);
    CHECK(CALL(epoll_wait, watcher, area, 1L << 32 | 4, 1000) == 1);
    CHECK(CALL(epoll_pwait, watcher, area, 1, -1, NULL, 8) == 1);
    CHECK(CALL(recvfrom, near, area + 64, 64, MSG_PEEK, NULL, NULL) == 40);
    CHECK(CALL(recvfrom, near, area + 128, 8, MSG_PEEK | MSG_TRUNC, NULL, NULL) == 40);
    CHECK(CALL(read, near, end - 48, 64) == 40);
    /* The kernel copies a part, and counts none of it. */
    CHECK(CALL(write, far, area + 200, 40) == 40);
    CHECK_FAILS(CALL(read, near, end - 24, 64), EFAULT);
}

static void ask_questions(void)
{
    CHECK(CALL(umask, 022) >= 0 && CALL(umask, 022) == 022);
    CHECK(CALL(getitimer, ITIMER_REAL, area + 300) == 0);
    CHECK_FAILS(CALL(getitimer, 99, area + 400), EINVAL);
    CHECK_FAILS(CALL(getitimer, ITIMER_REAL, end - 16), EFAULT);
    CHECK_FAILS(CALL(getitimer, 99, end - 16), EINVAL);
    char *time = end - PAGE;
    CHECK(CALL(clock_gettime, CLOCK_MONOTONIC, time) == 0 && CALL(gettimeofday, time, NULL) == 0);
    CHECK(CALL(gettimeofday, time, time + 16) == 0 && CALL(gettimeofday, NULL, NULL) == 0);
    CHECK_FAILS(CALL(clock_gettime, 99, time), EINVAL);
    CHECK_FAILS(CALL(clock_gettime, CLOCK_MONOTONIC, end), EFAULT);
    CHECK_FAILS(CALL(clock_gettime, CLOCK_MONOTONIC, NULL), EFAULT);
}

int main(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    CHECK(mmap(area, (PAGES + 1) * PAGE, RW, flags, -1, 0) == area && munmap(end, PAGE) == 0);
    for (int i = 0; i < PAGES * PAGE; i++)
        area[i] = i % 251;
    int file = scratch_file(), pair[2], watcher = epoll_create1(0);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    CHECK(epoll_ctl(watcher, EPOLL_CTL_ADD, pair[0], &(struct epoll_event){EPOLLIN}) == 0);
    umask(022);

    getppid();
    use_file(file);
    use_sockets(pair[0], pair[1], watcher);
    ask_questions();
    /* Records of every length meet the end of the ring. */
    for (int length = 1; length < 1500; length++)
        CHECK(CALL(pread64, file, area, length, length) == length);
    getppid();
    SAY("%lx", digest(area, PAGES * PAGE));
    return 0;
}
