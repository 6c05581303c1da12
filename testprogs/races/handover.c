/* No races, and its synchronisation comes in the same order in every run. */
#include <pthread.h>
#include <stdatomic.h>

static struct {
    int item;
    pthread_mutex_t lock;
    pthread_cond_t filled;
} queue = {0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
static atomic_int sent;

static void *fill(void *argument)
{
    pthread_mutex_lock(&queue.lock); /* OTHER_LOCKS */
    queue.item = 1;
    sent++; /* COUNTS */
    pthread_cond_signal(&queue.filled); /* SIGNALS */
    pthread_mutex_unlock(&queue.lock);
    return argument;
}

int main(void)
{
    pthread_t thread;
    pthread_mutex_lock(&queue.lock); /* LOCKS */
    pthread_create(&thread, NULL, fill, NULL); /* STARTS */
    while (!queue.item)
        pthread_cond_wait(&queue.filled, &queue.lock); /* WAITS */
    pthread_mutex_unlock(&queue.lock);
    pthread_join(thread, NULL); /* JOINS */
    return sent != 1;
}
