/* Order violation: a thread is started before the queue that it uses exists. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct queue { int length; };
struct service { pthread_t thread; struct queue *queue; };

static void *serve(void *argument)
{
    struct service *service = argument;
    printf("%d jobs\n", service->queue->length);
    return NULL;
}

__attribute__((noinline)) static struct queue *load_queue(void)
{
    usleep(100000);
    return calloc(1, sizeof(struct queue));
}

int main(void)
{
    struct service *service = calloc(1, sizeof *service);
    pthread_create(&service->thread, NULL, serve, service);
    service->queue = load_queue(); /* FAULT */
    return pthread_join(service->thread, NULL);
}
