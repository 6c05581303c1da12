/* Detached threads start each other and free their own stacks, which are too large to cache. */
#include "support.h"
#include <semaphore.h>

enum { CHAINS = 4, LINKS = 12 };

static pthread_attr_t detached;
static sem_t finished;
static uint64_t order;

static void *link_in_chain(void *left)
{
    pthread_t next;
    __atomic_store_n(&order, order * 31 + gettid(), __ATOMIC_RELAXED);
    if (left)
        CHECK(pthread_create(&next, &detached, link_in_chain, (char *)left - 1) == 0);
    else
        CHECK(sem_post(&finished) == 0);
    return NULL;
}

int main(void)
{
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&detached, 32 << 20);
    sem_init(&finished, 0, 0);
    for (int i = 0; i < CHAINS; i++)
        link_in_chain((void *)LINKS);
    for (int i = 0; i < CHAINS; i++)
        CHECK(sem_wait(&finished) == 0);
    SAY("order %016lx", order);
    return 0;
}
