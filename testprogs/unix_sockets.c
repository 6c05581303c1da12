/* Descriptors and credentials as ancillary data, truncated datagrams and batches of messages. */
#include "support.h"
#include <sys/socket.h>

static int pair[2];

static void pass_descriptor(void)
{
    union { struct cmsghdr header; char bytes[128]; } control = {
        {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    char byte = 'x';
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1,
                             .msg_control = &control, .msg_controllen = CMSG_SPACE(sizeof(int))};
    int output = STDOUT_FILENO;
    memcpy(CMSG_DATA(&control.header), &output, sizeof output);
    CHECK(sendmsg(pair[0], &message, 0) == 1);
    memset(&control, 0, message.msg_controllen = sizeof control);
    CHECK(recvmsg(pair[1], &message, 0) == 1 && message.msg_controllen == CMSG_SPACE(sizeof(int)));
    memcpy(&output, CMSG_DATA(&control.header), sizeof output);
    CHECK(output > pair[1] && dprintf(output, "through received descriptor %d\n", output) > 0);
}

static void truncate_datagrams(void)
{
    char text[] = "--------";
    struct msghdr message = {.msg_iov = &(struct iovec){text, 4}, .msg_iovlen = 1};
    CHECK(send(pair[0], "0123456789", 10, 0) == 10);
    CHECK(recv(pair[1], text, 2, MSG_PEEK | MSG_TRUNC) == 10 && strcmp(text, "01------") == 0);
    CHECK(recvmsg(pair[1], &message, MSG_TRUNC) == 10 && (message.msg_flags & MSG_TRUNC));
    CHECK(strcmp(text, "0123----") == 0);
}

static void exchange_batch(void)
{
    uint64_t words[4] = {entropy(), entropy(), entropy()}, sent = digest(words, sizeof words);
    struct iovec parts[4];
    struct mmsghdr batch[4];
    for (int i = 0; i < 4; i++) {
        parts[i] = (struct iovec){&words[i], 8};
        batch[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
    }
    CHECK(sendmmsg(pair[0], batch, 3, 0) == 3 && batch[2].msg_len == 8);
    memset(words, 0, sizeof words);
    batch[2].msg_len = 0;
    CHECK(recvmmsg(pair[1], batch, 4, MSG_WAITFORONE, NULL) == 3);
    CHECK(batch[2].msg_len == 8 && batch[3].msg_len == 0 && digest(words, sizeof words) == sent);
    SAY("batch %016lx", sent);
}

int main(void)
{
    struct ucred peer;
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    CHECK(getsockopt(pair[0], SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0);
    CHECK(peer.pid == getpid());
    pass_descriptor();
    truncate_datagrams();
    exchange_batch();
    return 0;
}
