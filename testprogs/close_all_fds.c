/* Closes every descriptor from 3 up, as a daemon does, then expects the lowest numbers back and
 * takes over many higher ones with dup2. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

enum { HIGHEST = 1000 };

int main(void)
{
    int channel[2];
    for (int fd = 3; fd < 1024; fd++)
        CHECK(close(fd) == 0 || errno == EBADF);
    CHECK(close_range(3, ~0u, 0) == 0 || errno == ENOSYS);
    for (int fd = 3; fd < 1024; fd++)
        CHECK(fcntl(fd, F_GETFD) == -1 && errno == EBADF);

    CHECK(open("/dev/urandom", O_RDONLY) == 3);
    CHECK(pipe(channel) == 0 && channel[0] == 4 && channel[1] == 5);
    uint64_t digest = 0;
    for (int fd = 6; fd <= HIGHEST; fd++) {
        uint32_t sent, received;
        CHECK(dup2(channel[1], fd) == fd);
        CHECK(read(3, &sent, 4) == 4 && write(fd, &sent, 4) == 4);
        CHECK(read(channel[0], &received, 4) == 4 && received == sent);
        CHECK(close(fd) == 0);
        digest = digest * 31 + received;
    }
    printf("digest %016lx\n", digest);
    return 0;
}
