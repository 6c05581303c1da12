/* The flaky test of docs/tutorial.md: a worker logs while the main thread shuts logging down. */
#include <pthread.h>
#include <stdio.h>

struct sink {
    int lines;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sink console;
static struct sink *sink = &console;

static void log_line(void)
{
    if (sink != NULL) {
        pthread_mutex_lock(&lock);
        sink->lines++;
        pthread_mutex_unlock(&lock);
    }
}

static void stop_logging(void)
{
    pthread_mutex_lock(&lock);
    sink = NULL;
    pthread_mutex_unlock(&lock);
}

static void compute(int steps)
{
    for (volatile int step = 0; step < steps; step++) {
    }
}

static void *worker(void *unused)
{
    for (int job = 0; job < 10; job++) {
        compute(100000);
        log_line();
    }
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    compute(550000);
    stop_logging();
    pthread_join(thread, NULL);
    puts("ok");
    return 0;
}
