/* Ways to hang under every schedule, for `replay explain`: the first argument names one. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t slots;
static atomic_int step;
static volatile int total, is_done;
static int is_ready;

static pthread_t start(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    return thread;
}

static void await_step(int wanted) {
    while (step < wanted) usleep(200);
}

__attribute__((noinline)) static int add(int amount) {
    pthread_mutex_lock(&lock); /* ADD_LOCKS */
    if (amount == 3) {
        return -1; /* ADD_RETURNS */
    }
    total += amount;
    pthread_mutex_unlock(&lock);
    return 0;
}

static void early_return(void) {
    for (volatile int amount = 0; amount < 6; amount++) total += add(amount);
}

static void relock(void) {
    pthread_mutex_lock(&lock); /* RELOCKS */
    total += add(1); /* CALLS_ADD */
    pthread_mutex_unlock(&lock);
}

static void *lock_and_leave(void *unused) {
    pthread_mutex_lock(&lock); /* LEAVER_LOCKS */
    return unused;
}

static void holder_ended(void) {
    pthread_join(start(lock_and_leave), NULL);
    total += add(1);
}

static void *add_one(void *unused) {
    total += add(1);
    return unused;
}

static void join_with_lock(void) {
    pthread_mutex_lock(&lock); /* JOINER_LOCKS */
    pthread_join(start(add_one), NULL); /* JOINS */
    pthread_mutex_unlock(&lock);
}

__attribute__((noinline)) static int look_up(int key) {
    pthread_rwlock_rdlock(&table_lock); /* READS */
    if (key == 7) {
        return 0; /* READER_RETURNS */
    }
    int found = total + key;
    pthread_rwlock_unlock(&table_lock);
    return found;
}

static void read_lock(void) {
    for (volatile int key = 0; key < 50; key++) total = look_up(key);
    total += pthread_rwlock_wrlock(&table_lock); /* WRITES */
}

static void *finish(void *unused) {
    await_step(1);
    pthread_mutex_lock(&lock);
    is_done = 1; /* FINISHES */
    pthread_cond_signal(&changed); /* SIGNALS */
    pthread_mutex_unlock(&lock);
    step = 2;
    return unused;
}

static void early_wake_up(void) {
    start(finish);
    while (!is_done) { /* TESTS_UNLOCKED */
        step = 1;
        await_step(2);
        pthread_mutex_lock(&lock);
        pthread_cond_wait(&changed, &lock); /* WAITS_LATE */
        pthread_mutex_unlock(&lock);
    }
}

static void *await_finish(void *unused) {
    pthread_mutex_lock(&lock);
    while (!is_done) { /* TESTS */
        step++;
        pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

static void no_wake_up(void) {
    pthread_t thread = start(await_finish);
    await_step(1);
    pthread_mutex_lock(&lock);
    is_done = 1; /* FINISHES_SILENTLY */
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);
}

static void one_wake_up(void) {
    pthread_t threads[] = {start(await_finish), start(await_finish)};
    await_step(2);
    usleep(20000);
    pthread_mutex_lock(&lock);
    is_done = 1;
    pthread_cond_signal(&changed); /* SIGNALS_ONE */
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

static void *arrive(void *unused) {
    total += pthread_barrier_wait(&barrier);
    return unused;
}

static void short_barrier(void) {
    pthread_barrier_init(&barrier, NULL, 3); /* SETS_BARRIER */
    pthread_t first = start(arrive);
    start(arrive);
    pthread_join(first, NULL);
}

__attribute__((noinline)) static int use_slot(int job) {
    sem_wait(&slots);
    if (job % 4 == 3) {
        return 1; /* KEEPS_SLOT */
    }
    total += job;
    sem_post(&slots);
    return 0;
}

static void semaphore(void) {
    sem_init(&slots, 0, 2);
    for (volatile int job = 0; job < 20; job++) total += use_slot(job);
}

static void *get_ready(void *unused) {
    await_step(1);
    usleep(100000);
    is_ready = 1; /* GETS_READY */
    return unused;
}

static void hoisted_load(void) {
    start(get_ready);
    step = 1;
    while (!is_ready) {} /* SPINS */
}

static void endless_search(void) {
    /* In a register, the assignment would have no instruction of its own. */
    volatile int low = total;
    int high = total + 100;
    while (low < high) {
        int middle = (low + high) / 2;
        if (middle * middle < 50 + total)
            low = middle; /* STAYS */
        else
            high = middle;
    }
    total = low;
}

static void open_pipe(void) {
    int ends[2];
    char byte;
    if (pipe(ends)) return; /* PIPES */
    if (fork() == 0) { /* FORKS */
        while (read(ends[0], &byte, 1) > 0) total++; /* READS_PIPE */
        _exit(0);
    }
    total += write(ends[1], "x", 1);
    close(ends[1]);
    total += wait(NULL);
}

static void full_pipe(void) {
    static char text[1 << 20];
    int ends[2];
    if (pipe(ends)) return;
    if (fork() == 0) {
        close(ends[0]);
        _exit(write(ends[1], text, sizeof text) < 0); /* FILLS_PIPE */
    }
    close(ends[1]);
    wait(NULL); /* WAITS_FOR_CHILD */
    total += read(ends[0], text, sizeof text);
}

static void *hold_a_while(void *unused) {
    pthread_mutex_lock(&lock); /* HOLDS_AT_FORK */
    step = 1;
    await_step(2);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void fork_with_lock(void) {
    pthread_t thread = start(hold_a_while);
    await_step(1);
    if (fork() == 0) _exit(add(1)); /* FORKS_LOCKED */
    step = 2;
    pthread_join(thread, NULL);
    total += wait(NULL);
}

static void note_signal(int signal) {
    is_done = signal; /* HANDLES */
}

static void early_signal(void) {
    signal(SIGUSR1, note_signal);
    while (!is_done) { /* TESTS_FLAG */
        raise(SIGUSR1);
        pause();
    }
}

static void event_loop(void) {
    struct epoll_event event;
    total += epoll_wait(epoll_create1(0), &event, 1, -1); /* IDLES */
}

#define WAY(name) {#name, name}

int main(int count, char **words) {
    static const struct { const char *name; void (*hang)(void); } ways[] = {
        WAY(early_return), WAY(relock), WAY(holder_ended), WAY(join_with_lock), WAY(read_lock),
        WAY(early_wake_up), WAY(no_wake_up), WAY(one_wake_up), WAY(short_barrier), WAY(semaphore),
        WAY(hoisted_load), WAY(endless_search), WAY(open_pipe), WAY(full_pipe),
        WAY(fork_with_lock), WAY(early_signal), WAY(event_loop),
    };
    puts("begins");
    fflush(stdout);
    for (size_t i = 0; count > 1 && i < sizeof ways / sizeof *ways; i++)
        if (!strcmp(words[1], ways[i].name)) ways[i].hang();
    return 2;
}
