/* Two threads take two mutexes in opposite orders, while a third spins. It never ends. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t each_has_one;
static volatile int never;

static void *reverse(void *unused)
{
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&each_has_one);
    pthread_mutex_lock(&first); /* REVERSE */
    return unused;
}

static void *spin(void *unused)
{
    while (!never) {} /* SPIN */
    return unused;
}

int main(void)
{
    pthread_t threads[2];
    pthread_barrier_init(&each_has_one, NULL, 2);
    pthread_create(&threads[0], NULL, reverse, NULL);
    pthread_create(&threads[1], NULL, spin, NULL);
    pthread_mutex_lock(&first);
    pthread_barrier_wait(&each_has_one);
    printf("stuck %d\n", getpid());
    fflush(stdout);
    pthread_mutex_lock(&second); /* FORWARD */
}
