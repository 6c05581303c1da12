/* Atomicity violation: agents check for a free seat and take it in separate critical sections,
 * so the last seat can be sold twice. Fails with exit status 1. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define CHECK(c) do { if (!(c)) errx(1, "line %d: %s", __LINE__, #c); } while (0)

enum { AGENTS = 2, SEATS = 12 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int sold;
static uint64_t revenue;

static bool seat_available(void)
{
    pthread_mutex_lock(&lock);
    bool available = sold < SEATS;
    pthread_mutex_unlock(&lock);
    return available;
}

static void sell_seat(uint64_t fare)
{
    pthread_mutex_lock(&lock);
#ifdef FIXED
    if (sold < SEATS) {
        sold++;
        revenue += fare;
    }
#else
    sold++;
    revenue += fare;
#endif
    pthread_mutex_unlock(&lock);
}

static uint64_t quote_fare(uint64_t route, int legs)
{
    for (int i = 0; i < legs; i++)
        route = (route ^ route >> 29) * 0xbf58476d1ce4e5b9u + i;
    return 50 + route % 200;
}

static void *agent(void *arg)
{
    for (uint64_t customer = 0;; customer++) {
        uint64_t fare = quote_fare(customer, 100000 + 27000 * (intptr_t)arg);
        if (!seat_available())
            return (void *)fare;
        sell_seat(fare);
    }
}

int main(void)
{
    pthread_t agents[AGENTS];
    for (intptr_t i = 0; i < AGENTS; i++)
        CHECK(pthread_create(&agents[i], NULL, agent, (void *)i) == 0);
    for (int i = 0; i < AGENTS; i++)
        pthread_join(agents[i], NULL);
    CHECK(sold == SEATS && revenue >= 50 * SEATS);
    return 0;
}
