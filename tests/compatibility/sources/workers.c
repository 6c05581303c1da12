/* Threads, cancellation, timers and children. An argument adds a bug for a sanitizer to report. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long total, order;
static volatile int unguarded;
static sem_t rang;

static void *allocate(void *id) {
    char *kept[64] = {0};
    for (int i = 0; i < 20000; i++) {
        size_t size = i % 500 ? 1 + i * 7919 % 900 : 300000;
        free(kept[i % 64]);
        kept[i % 64] = memset(malloc(size), 1, size);
        pthread_mutex_lock(&lock);
        total += size * kept[i % 64][size / 2];
        order = order * 31 + (unsigned long)id;
        pthread_mutex_unlock(&lock);
    }
    for (int i = 0; i < 64; i++) free(kept[i]);
    return NULL;
}

static void *idle(void *unused) {
    for (;;) sleep(100);
    return unused;
}

static void *race(void *unused) {
    unguarded++;
    return unused;
}

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + depth; }

static void ring(int number) { sem_post(&rang); }

int main(int count, char **arguments) {
    pthread_t threads[4], idler;
    pthread_create(&idler, NULL, idle, NULL);
    for (long i = 0; i < 4; i++) pthread_create(&threads[i], NULL, allocate, (void *)i);
    /* The C library makes every thread repeat this call, from a signal handler. */
    printf("setgid %d\n", setgid(getgid()));
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    void *result;
    pthread_cancel(idler);
    pthread_join(idler, &result);
    printf("total %lu, cancelled %d\n~ %lu %p\n", total, result == PTHREAD_CANCELED, order, &result);

    sem_init(&rang, 0, 0);
    signal(SIGALRM, ring);
    ualarm(10000, 0);
    while (sem_trywait(&rang)) usleep(1000);
    fflush(stdout);
    printf("child %d\n", WEXITSTATUS(system("exit 3")));
    fflush(stdout);

    const char *bug = count > 1 ? arguments[1] : "";
    if (!strcmp(bug, "use-after-free")) {
        char *volatile freed = malloc(8);
        free(freed);
        return *freed;
    } else if (!strcmp(bug, "stack-overflow")) {
        return recurse(0);
    } else if (!strcmp(bug, "race")) {
        pthread_create(&idler, NULL, race, NULL);
        usleep(50000);
        race(NULL);
        pthread_join(idler, NULL);
    }
}
