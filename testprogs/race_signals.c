/* Signals interrupt racing threads, and their handlers join the race. */
#include "race.h"
#include <semaphore.h>

enum { SIGNALS = 16 };

static volatile uint64_t chain;
static pthread_t threads[RACERS];
static atomic_int published, handled, finished;
static sem_t delivered;

static void on_signal(int number, siginfo_t *info, void *context)
{
    chain = fold(chain, REGISTERS(context)[REG_RIP]);
    if (number == SIGUSR1) {
        handled++;
        CHECK(sem_post(&delivered) == 0);
    }
}

static uint64_t signal_or_race(int id)
{
    threads[id] = pthread_self();
    meet(&published, RACERS);
    if (id > 0) {
        while (!finished)
            chain = fold(chain, id);
        return chain;
    }
    alarm_every(2000);
    for (int sent = 0; sent < SIGNALS; sent++) {
        CHECK(pthread_kill(threads[1 + sent % (RACERS - 1)], SIGUSR1) == 0);
        while (sem_wait(&delivered) != 0)
            CHECK(errno == EINTR);
    }
    alarm_every(0);
    finished = true;
    return chain;
}

int main(void)
{
    CHECK(sem_init(&delivered, 0, 0) == 0);
    handle(SIGUSR1, on_signal, SA_RESTART);
    handle(SIGALRM, on_signal, SA_RESTART);
    race_threads("signals", signal_or_race);
    CHECK(handled == SIGNALS);
    return 0;
}
