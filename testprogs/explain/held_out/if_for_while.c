#include <pthread.h>
#include <stdlib.h>

struct job { struct job *next; int size; };
static struct job *jobs;
static long done;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;

static void *consume(void *unused) {
    for (int i = 0; i < 50; i++) {
        pthread_mutex_lock(&lock);
        if (!jobs) /* FAULT */
            pthread_cond_wait(&filled, &lock);
        struct job *job = jobs;
        jobs = job->next;
        done += job->size;
        pthread_mutex_unlock(&lock);
        free(job);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, consume, NULL);
    for (int i = 0; i < 100; i++) {
        struct job *job = malloc(sizeof *job);
        job->size = i;
        pthread_mutex_lock(&lock);
        job->next = jobs;
        jobs = job;
        pthread_cond_broadcast(&filled);
        pthread_mutex_unlock(&lock);
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}
