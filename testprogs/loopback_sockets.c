/* TCP and UDP between this program's own sockets, on ports that the kernel picks. */
#include "support.h"
#include <netinet/in.h>
#include <sys/socket.h>

enum { SIZE = 1 << 20 };

static char sent[SIZE], received[SIZE];

static int bound_socket(int type, struct sockaddr_in *address)
{
    int fd = socket(AF_INET, type, 0);
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    CHECK(bind(fd, address, sizeof *address) == 0);
    CHECK(getsockname(fd, address, &(socklen_t){sizeof *address}) == 0 && address->sin_port);
    return fd;
}

static void *upload(void *address)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(fd, (struct sockaddr_in *)address, sizeof(struct sockaddr_in)) == 0);
    CHECK(send(fd, sent, SIZE, 0) == SIZE && send(fd, "junk", 4, 0) == 4 && close(fd) == 0);
    return NULL;
}

int main(void)
{
    struct sockaddr_in server, client, peer;
    int listener = bound_socket(SOCK_STREAM, &server);
    CHECK(listen(listener, 1) == 0 && getrandom(sent, SIZE, 0) == SIZE);
    pthread_t uploader = start_thread(upload, &server);
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(listener, &readable);
    struct timeval patience = {600, 0};
    CHECK(select(listener + 1, &readable, NULL, NULL, &patience) == 1);

    /* The kernel fills only the room offered, and reports the length that it wanted. */
    socklen_t length = 4;
    memset(&peer, 0xff, sizeof peer);
    int stream = accept4(listener, &peer, &length, SOCK_CLOEXEC);
    CHECK(length == sizeof peer && peer.sin_family == AF_INET && peer.sin_addr.s_addr == ~0u);
    CHECK(recv(stream, received, SIZE, MSG_WAITALL) == SIZE);
    /* On TCP, MSG_TRUNC discards the bytes and writes none. */
    CHECK(recv(stream, received, 4, MSG_TRUNC | MSG_WAITALL) == 4);
    CHECK(memcmp(sent, received, SIZE) == 0 && read(stream, received, 1) == 0);
    join_thread(uploader);
    SAY("tcp from port %d, %ld us left", ntohs(peer.sin_port), patience.tv_usec);

    int sender = bound_socket(SOCK_DGRAM, &client), receiver = bound_socket(SOCK_DGRAM, &server);
    CHECK(sendto(sender, "ping", 5, 0, &server, sizeof server) == 5);
    CHECK(recvfrom(receiver, received, 100, 0, &peer, &length) == 5);
    CHECK(peer.sin_port == client.sin_port);
    SAY("udp %s from port %d", received, ntohs(peer.sin_port));
    return 0;
}
