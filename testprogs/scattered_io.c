/* readv and writev with empty, overlapping and partly filled parts, first alone and then beside
 * a thread that writes next to the buffers. */
#include "support.h"

static struct { char head[3]; volatile char beside; char tail[8]; } target;
static int channel[2];

static void scatter_and_gather(void)
{
    int file = scratch_file();
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cdefg", 5}};
    struct iovec in[] = {{target.head, 3}, {NULL, 0}, {target.tail, 8}};
    memset(target.tail, '-', 8);
    CHECK(writev(channel[1], out, 3) == 7 && readv(channel[0], in, 3) == 7);
    CHECK(memcmp(target.head, "abc", 3) == 0 && memcmp(target.tail, "defg----", 8) == 0);
    CHECK(pwritev(file, out, 3, 100) == 7 && preadv2(file, in, 3, 102, 0) == 5);
    CHECK(memcmp(target.head, "cde", 3) == 0 && memcmp(target.tail, "fgfg----", 8) == 0);

    struct iovec overlapping[] = {{target.tail, 4}, {target.tail + 1, 2}};
    CHECK(preadv(file, overlapping, 2, 100) == 6 && memcmp(target.tail, "aefd", 4) == 0);

    static struct iovec bytes[1025];
    static char sent[1024], reversed[1024];
    CHECK(getrandom(sent, 1024, 0) == 1024 && write(channel[1], sent, 1024) == 1024);
    for (int i = 0; i < 1024; i++)
        bytes[i] = (struct iovec){&reversed[1023 - i], 1};
    CHECK_FAILS(readv(channel[0], bytes, 1025), EINVAL);
    CHECK(readv(channel[0], bytes, 1024) == 1024 && reversed[0] == sent[1023]);
    SAY("reversed %016lx", digest(reversed, 1024));
}

static void *scribble_then_send(void *unused)
{
    usleep(2000);
    target.beside = 'B';
    target.tail[7] = 'T';
    CHECK(write(channel[1], "vwxyz", 5) == 5);
    return sleep_forever(NULL);
}

int main(void)
{
    CHECK(pipe(channel) == 0);
    scatter_and_gather();
    start_thread(scribble_then_send, NULL);
    CHECK(readv(channel[0], (struct iovec[]){{target.head, 3}, {target.tail, 8}}, 2) == 5);
    CHECK(target.beside == 'B' && target.tail[1] == 'z' && target.tail[7] == 'T');
    scatter_and_gather();
    return 0;
}
