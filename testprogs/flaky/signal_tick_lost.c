/* Signal-handler race: the main loop reads and then clears a count of pending ticks, losing any
 * tick that the handler adds in between. Fails with exit status 1. */
#define _GNU_SOURCE
#include <err.h>
#include <signal.h>
#include <stdint.h>
#include <sys/time.h>

#define CHECK(c) do { if (!(c)) errx(1, "line %d: %s", __LINE__, #c); } while (0)

enum { TICKS = 6 };

static volatile sig_atomic_t pending, delivered;
static volatile long accounted;

static void on_tick(int number)
{
    (void)number;
    if (delivered < TICKS) {
        pending++; /* RACE */
        delivered++;
    }
}

__attribute__((noinline)) static void account(int ticks)
{
    accounted += ticks;
}

static void collect_ticks(void)
{
#ifdef FIXED
    account(__atomic_exchange_n(&pending, 0, __ATOMIC_SEQ_CST));
#else
    account(pending); /* RACE */
    pending = 0; /* RACE */
#endif
}

static uint64_t simulate(uint64_t state, int steps)
{
    for (int i = 0; i < steps; i++)
        state = (state ^ state >> 27) * 0x2545f4914f6cdd1du + i;
    return state;
}

int main(void)
{
    volatile uint64_t state = 1;
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 600}, {0, 600}}, NULL) == 0);
    while (delivered < TICKS) {
        state = simulate(state, 120000);
        collect_ticks();
    }
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
    collect_ticks();
    CHECK(accounted == TICKS);
    return 0;
}
