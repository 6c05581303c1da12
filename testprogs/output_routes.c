/* Standard output is reached by many routes, and descriptor 1 is not always one of them. */
#include "support.h"
#include <sys/sendfile.h>

static char line[64];

static long compose(const char *route)
{
    return sprintf(line, "%s %016lx\n", route, entropy());
}

static void send_to(int fd, const char *route)
{
    long length = compose(route);
    CHECK(write(fd, line, length) == length);
}

/* The kernel refuses each of these for some kinds of output. */
static void move_inside_kernel(const char *route)
{
    long length = compose(route), moved;
    int file = scratch_file(), channel[2];
    CHECK(pwrite(file, line, length, 0) == length);
    CHECK(pipe(channel) == 0 && write(channel[1], line, length) == length);
    if (strcmp(route, "sendfile") == 0)
        moved = sendfile(1, file, &(off_t){0}, length);
    else if (strcmp(route, "copy_file_range") == 0)
        moved = copy_file_range(file, NULL, 1, NULL, length, 0);
    else if (strcmp(route, "splice") == 0)
        moved = splice(channel[0], NULL, 1, NULL, length, 0);
    else
        moved = tee(channel[0], 1, length, 0);
    CHECK(moved == length || (moved == -1 && write(1, line, length) == length));
}

int main(void)
{
    send_to(dup(1), "dup");
    send_to(fcntl(1, F_DUPFD_CLOEXEC, 200), "fcntl");
    send_to(2, "stderr");
    CHECK(writev(1, (struct iovec[]){{"gathered ", 9}, {line, compose("writev")}}, 2) > 9);
    move_inside_kernel("sendfile");
    move_inside_kernel("copy_file_range");
    move_inside_kernel("splice");
    move_inside_kernel("tee");

    int saved = dup(1);
    CHECK(dup2(scratch_file(), 1) == 1);
    send_to(1, "hidden");
    CHECK(dup2(2, 1) == 1);
    send_to(1, "stderr as 1");
    CHECK(close(1) == 0 && dup(saved) == 1);
    send_to(1, "restored");

    /* Last, since a reopened file has an offset of its own. Another user's pipe cannot be opened. */
    int reopened = open("/dev/stdout", O_WRONLY | O_APPEND);
    send_to(reopened < 0 ? 1 : reopened, "/dev/stdout");
    return 0;
}
