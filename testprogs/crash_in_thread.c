/* A fault kills every thread even though its signal is blocked and has a handler. */
/* expect: signal 8 */
#include "support.h"

static void *divide_by_zero(void *unused)
{
    volatile long zero = 0;
    change_mask(SIG_BLOCK, SIGFPE);
    SAY("thread %d divides", gettid());
    return (void *)(getpid() / zero);
}

static pthread_barrier_t all_run;

static void *announce_and(void *body)
{
    pthread_barrier_wait(&all_run);
    return ((void *(*)(void *))body)(NULL);
}

int main(void)
{
    handle(SIGFPE, do_nothing, 0);
    pthread_barrier_init(&all_run, NULL, 3);
    start_thread(announce_and, spin_forever);
    start_thread(announce_and, sleep_forever);
    join_thread(start_thread(announce_and, divide_by_zero));
    return 1;
}
