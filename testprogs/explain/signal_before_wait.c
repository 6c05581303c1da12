/* Lost wake-up: the waiter has no condition to test, so an early signal is lost. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ready = PTHREAD_COND_INITIALIZER;
static int answer;

static void *compute(void *unused)
{
    pthread_mutex_lock(&lock);
    answer = 42;
    pthread_cond_signal(&ready);
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, compute, NULL);
    usleep(30000);
    pthread_mutex_lock(&lock);
    pthread_cond_wait(&ready, &lock); /* FAULT */
    pthread_mutex_unlock(&lock);
    printf("%d\n", answer);
    return pthread_join(thread, NULL);
}
