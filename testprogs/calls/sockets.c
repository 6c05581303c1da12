/* Connections and datagrams on loopback, and every option of their sockets. */
#include "calls.h"
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define LOOPBACK WITH(struct sockaddr_in, AF_INET, 0, {htonl(INADDR_LOOPBACK)})
#define MESSAGE {OUT, 128, (struct iovec[]){{OUT, 3}, {OUT, 4}}, 2, OUT, 200}

static struct sockaddr_in bound(int socket)
{
    struct sockaddr_in *address = OUT;
    MUST(bind, socket, LOOPBACK, sizeof *address);
    MUST(getsockname, socket, address, INT(128));
    return *address;
}

/* With ample room, and with too little. */
static void read_options(int socket, int level, int last)
{
    for (int option = 0; option <= last; option++) {
        /* TCP_ZEROCOPY_RECEIVE is refused. */
        if (level == SOL_TCP && option == 35)
            continue;
        MAY(getsockopt, socket, level, option, OUT, INT(500));
        MAY(getsockopt, socket, level, option, OUT, INT(1));
    }
}

static void streams(int protocol)
{
    int listener = MAY(socket, AF_INET, SOCK_STREAM, protocol), clients[2];
    if (listener < 0)
        return;
    struct sockaddr_in address = bound(listener);
    MUST(listen, listener, 2);
    for (int i = 0; i < 2; i++)
        MUST(connect, clients[i] = MUST(socket, AF_INET, SOCK_STREAM, protocol), &address, 16);
    int server = MUST(accept, listener, OUT, INT(3)), client = clients[0];
    MUST(accept4, listener, OUT, INT(1 << 30), SOCK_CLOEXEC);
    MUST(getpeername, server, OUT, INT(128));
    if (protocol != 0) {
        enum { SOL_MULTIPATH = 284, INFO = 1, FULL_INFO = 4 };
        long subflows = (long)OUT, infos = (long)OUT;
        MAY(getsockopt, client, SOL_MULTIPATH, INFO, OUT, INT(200));
        MAY(getsockopt, client, SOL_MULTIPATH, FULL_INFO,
            LONGS(200L << 32, 200L << 32, 2L << 32, subflows, infos), INT(200));
        return;
    }
    MUST(setsockopt, client, SOL_TCP, TCP_NODELAY, INT(1), 4);
    read_options(server, SOL_SOCKET, 90);
    read_options(server, SOL_TCP, 50);
    QUERY(client, FIONREAD, TIOCOUTQ, SIOCOUTQNSD, SIOCATMARK, SIOCGSKNS);
    keep_setting(client, FIOGETOWN, FIOSETOWN);
    keep_setting(client, SIOCGPGRP, SIOCSPGRP);

    /* These count the bytes that they discard. */
    MUST(sendto, client, "more than enough for three reads", 32);
    char *kept = memset(OUT, 1, 7);
    struct mmsghdr discarding = {{.msg_iov = &(struct iovec){kept, 7}, .msg_iovlen = 1}};
    CHECK(MUST(recvfrom, server, kept, 7, MSG_TRUNC) == 7);
    CHECK(MUST(recvmsg, server, &discarding, MSG_TRUNC) == 7);
    CHECK(MUST(recvmmsg, server, &discarding, 1, MSG_TRUNC) == 1 && all_bytes_are(kept, 7, 1));
    MUST(recvfrom, server, OUT, 100, 0, OUT, INT(128));
    MUST(shutdown, client, SHUT_WR);
}

static void datagrams(void)
{
    int socket = MUST(socket, AF_INET, SOCK_DGRAM);
    struct sockaddr_in address = bound(socket);
    MUST(setsockopt, socket, SOL_IP, IP_PKTINFO, INT(1), 4);
    struct mmsghdr sent = {{&address, sizeof address, &(struct iovec){"a datagram", 10}, 1}, -1};
    for (int flags = 0; flags <= MSG_TRUNC; flags += MSG_TRUNC) {
        MUST(sendto, socket, "a datagram", 10, 0, &address, sizeof address);
        MUST(sendmsg, socket, &sent);
        MUST(sendmmsg, socket, ((struct mmsghdr[]){sent, sent}), 2);
        MUST(recvfrom, socket, OUT, 4, flags, OUT, INT(128));
        MUST(recvmsg, socket, (&(struct msghdr)MESSAGE), flags);
        struct mmsghdr received[] = {{MESSAGE, -1}, {MESSAGE, -1}};
        MUST(recvmmsg, socket, received, 2, flags, LONGS(100, 0));
    }
    QUERY(socket, SIOCGSTAMP_OLD, SIOCGSTAMPNS_OLD, SIOCGSTAMP_NEW, SIOCGSTAMPNS_NEW);
    read_options(socket, SOL_IP, 55);
    read_options(socket, IPPROTO_UDP, 4);

    /* The length of a filter counts instructions. */
    struct sock_filter code[] = {BPF_STMT(BPF_LD, 1), BPF_STMT(BPF_RET, 100)}, *copy = OUT;
    MUST(setsockopt, socket, SOL_SOCKET, SO_ATTACH_FILTER, (&(struct sock_fprog){2, code}), 16);
    MUST(getsockopt, socket, SOL_SOCKET, SO_GET_FILTER, copy, INT(2));
    CHECK(memcmp(copy, code, sizeof code) == 0);

    int six = MAY(socket, AF_INET6, SOCK_DGRAM);
    MAY(setsockopt, six, SOL_IPV6, IPV6_V6ONLY, INT(1), 4);
    read_options(six, SOL_IPV6, 80);
    MAY(getsockopt, six, SOL_IPV6, IPV6_V6ONLY, OUT, INT(-1));
}

static void local(void)
{
    int *made = OUT;
    MUST(socketpair, AF_UNIX, SOCK_SEQPACKET, 0, made);
    int near = made[0], far = made[1];
    MUST(setsockopt, far, SOL_SOCKET, SO_PASSCRED, INT(1), 4);
    long *rights = LONGS(CMSG_LEN(4), (long)SCM_RIGHTS << 32 | SOL_SOCKET, near);
    MUST(sendmsg, near, (&(struct msghdr){NULL, 0, &(struct iovec){"fd", 2}, 1, rights, 24}));
    MUST(recvmsg, far, (&(struct msghdr)MESSAGE));
    read_options(far, SOL_SOCKET, 90);
    int routes = MAY(socket, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    MAY(setsockopt, routes, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, INT(1), 4);
    read_options(routes, SOL_NETLINK, 12);
}

static void exercise(void)
{
    streams(0);
    streams(262 /* IPPROTO_MPTCP */);
    datagrams();
    local();
}
