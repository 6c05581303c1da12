/* An epoll loop drains pipes that four threads fill; batch sizes and order vary. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "check.h"

enum { WRITERS = 4, BYTES = 500 };

static int pipes[WRITERS][2];

static void *writer(void *arg)
{
    int fd = pipes[(intptr_t)arg][1];
    for (int i = 0; i < BYTES; i++)
        CHECK(write(fd, &(unsigned char){i}, 1) == 1);
    close(fd);
    return NULL;
}

int main(void)
{
    pthread_t threads[WRITERS];
    int poller = epoll_create1(0), received[WRITERS] = {0};
    uint64_t digest = 0, wakeups = 0;
    CHECK(poller >= 0);
    for (intptr_t i = 0; i < WRITERS; i++) {
        struct epoll_event event = {.events = EPOLLIN, .data.u32 = i};
        CHECK(pipe(pipes[i]) == 0 && epoll_ctl(poller, EPOLL_CTL_ADD, pipes[i][0], &event) == 0);
        CHECK(pthread_create(&threads[i], NULL, writer, (void *)i) == 0);
    }
    for (int remaining = WRITERS; remaining; wakeups++) {
        struct epoll_event events[WRITERS];
        int ready = epoll_wait(poller, events, WRITERS, -1);
        CHECK(ready > 0);
        for (int e = 0; e < ready; e++) {
            unsigned char data[64];
            int id = events[e].data.u32;
            ssize_t count = read(pipes[id][0], data, sizeof data);
            CHECK(count >= 0);
            for (int i = 0; i < count; i++)
                CHECK(data[i] == received[id]++ % 256);
            digest = digest * 521 + count * WRITERS + id;
            if (count == 0) {
                CHECK(received[id] == BYTES && close(pipes[id][0]) == 0);
                remaining--;
            }
        }
    }
    for (int i = 0; i < WRITERS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    printf("wakeups %lu digest %016lx\n", wakeups, digest);
    return 0;
}
