/* Buffers that are only partly there, or may only be read. The kernel then fails halfway, counts
 * less than it wrote, or does not mind. */
#include "calls.h"
#include <sys/socket.h>

/* Marked memory, followed by a page with this protection. */
static char *wall(int protection)
{
    char *end = (char *)memset(map_pages(4, RW), MARK, 4 * PAGE) + 3 * PAGE;
    CHECK(mprotect(end, PAGE, protection) == 0);
    return end;
}

static void *constant(const void *value, size_t size)
{
    char *page = map_pages(1, RW);
    memcpy(page + 24, value, size);
    CHECK(mprotect(page, PAGE, PROT_READ) == 0);
    return page + 24;
}

static void streams(int protection)
{
    int channel[2];
    CHECK(pipe(channel) == 0);
    MUST(write, channel[1], ZEROS(ROOM), ROOM);
    /* The second page is copied in part, and stays in the pipe. */
    CHECK(MUST(read, channel[0], wall(protection) - PAGE - 100, ROOM) == PAGE);
    FAILS(EFAULT, read, channel[0], wall(protection) - 100, PAGE);
    FAILS(EFAULT, readv, channel[0], ((struct iovec[]){{OUT, 10}, {wall(protection), 10}}), 2);
    CHECK(MUST(read, channel[0], wall(protection) - PAGE, 1 << 30) == PAGE);
    /* With nothing to copy, nothing faults. */
    close(channel[1]);
    CHECK(MUST(read, channel[0], wall(protection), 10) == 0);

    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
    MUST(write, channel[1], "one", 3);
    MUST(write, channel[1], "and another", 11);
    CHECK(MUST(recvfrom, channel[0], wall(protection) - 8, 100) == 3);
    CHECK(MUST(read, channel[0], OUT, 100) == 11);

    int folder = MUST(open, ".", O_RDONLY);
    MAY(getdents64, folder, wall(protection) - 40, PAGE);
    FAILS(EFAULT, uname, wall(protection) - 100);
    FAILS(EFAULT, getresuid, OUT, OUT, wall(protection));
}

static void structures(void)
{
    int channel[2];
    CHECK(pipe(channel) == 0);
    struct pollfd ready = {channel[1], POLLOUT, -1};
    /* A timeout that cannot be updated is no error. */
    CHECK(MUST(ppoll, memcpy(OUT, &ready, sizeof ready), 1, constant(LONGS(100, 0), 16)) == 1);
    CHECK(MUST(select, 64, NULL, LONGS(1L << channel[1]), NULL, constant(LONGS(100, 0), 16)) == 1);
    FAILS(EFAULT, poll, constant(&ready, sizeof ready), 1, 0);
    FAILS(EFAULT, poll, memcpy(wall(PROT_NONE) - sizeof ready, &ready, sizeof ready), 2, 0);
    /* The kernel reads no more of a set than it has descriptors for. */
    char *set = memset(wall(PROT_NONE) - 2 * PAGE, 0, 2 * PAGE);
    set[channel[1] / 8] = 1 << channel[1] % 8;
    CHECK(MUST(select, 1 << 20, NULL, set, NULL, NULL) == 1);

    /* Of two messages, the one that has room is received. */
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, channel) == 0);
    MUST(write, channel[1], "first", 5);
    MUST(write, channel[1], "second", 6);
    struct iovec good = {OUT, 10}, bad = {wall(PROT_NONE) - 3, 10};
    struct mmsghdr messages[] = {{{.msg_iov = &good, 1}}, {{.msg_iov = &bad, 1}}};
    CHECK(MUST(recvmmsg, channel[0], messages, 2) == 1 && memcmp(good.iov_base, "first", 5) == 0);
}

static void exercise(void)
{
    streams(PROT_NONE);
    streams(PROT_READ);
    structures();
}
