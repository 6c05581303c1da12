/* Has a little of everything that a debugger shows: named threads, thread-local variables, a
 * library that is loaded late, a signal, vector registers and input from the kernel. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

__thread long own_number = -1;
static pthread_barrier_t barrier;
static long visits, limit = 77;
static unsigned secret;

long square(long number)
{
    long result = number * number; /* SQUARE */
    return result;
}

long announce(long number)
{
    char *text = malloc(1 << 20);
    sprintf(text, "called with %ld", number);
    puts(text);
    fflush(stdout);
    return ++visits;
}

static void visit(long round)
{
    __atomic_add_fetch(&visits, round, __ATOMIC_SEQ_CST); /* VISIT */
}

static void *work(void *number)
{
    own_number = (long)number;
    pthread_setname_np(pthread_self(), own_number == 1 ? "first <&>" : "second");
    pthread_barrier_wait(&barrier);
    for (long round = 0; round < 3; round++) { /* WORKING */
        visit(round);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void handler(int signal)
{
    visits += signal; /* HANDLER */
}

int main(int argc, char **argv)
{
    long first = square(argc + 2); /* FIRST */
    long second = square(first);   /* SECOND */
    getrandom(&secret, sizeof secret, 0); /* RANDOM */
    printf("pid %d secret %u\n", getpid(), secret);
    fflush(stdout);

    pthread_t threads[2];
    pthread_barrier_init(&barrier, NULL, 2);
    for (long number = 1; number <= 2; number++)
        pthread_create(&threads[number - 1], NULL, work, (void *)number);
    for (int index = 0; index < 2; index++)
        pthread_join(threads[index], NULL);

    signal(SIGUSR1, handler); /* JOINED */
    sigqueue(getpid(), SIGUSR1, (union sigval){.sival_int = 4711});

    void *library = dlopen("./plugin", RTLD_NOW);
    long (*greet)(long) = dlsym(library, "greet");
    greet(second);
    dlclose(library);

    static const int lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    __asm__ volatile("vmovdqu %0, %%ymm9" : : "m"(lanes) : "xmm9");
    return limit == 77 ? 0 : 1; /* LIMIT */
}
