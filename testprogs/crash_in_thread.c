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

int main(void)
{
    handle(SIGFPE, do_nothing, 0);
    start_thread(spin_forever, NULL);
    start_thread(sleep_forever, NULL);
    join_thread(start_thread(divide_by_zero, NULL));
    return 1;
}
