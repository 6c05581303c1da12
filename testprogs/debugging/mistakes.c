/* build: -fno-builtin -w */
/* Ways to fail under every schedule, for `replay explain`: the first argument names one. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct account { long id, flags, balance; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct account *volatile current;
static volatile int length = 40, hits, seats = 1;

/* It puts the threads in order, without being a synchronisation. */
static volatile int step;

static pthread_t start(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    return thread;
}

static void await_step(int wanted) {
    while (step < wanted) usleep(200);
}

APART static void open_account(void) {
    current = malloc(sizeof *current); /* ALLOCATES */
    current->id = 7;
}

APART static void close_account(void) {
    free(current); /* FREES */
    hits++;
}

static void use_after_free(void) {
    open_account();
    close_account();
    volatile long id = current->id; /* USES */
    assert(id == 7);
}

static void double_free(void) {
    open_account();
    close_account();
    free(current); /* FREES_AGAIN */
    hits++;
}

static void heap_overrun(void) {
    char *name = malloc(24); /* ALLOCATES_NAME */
    char *next = malloc(24);
    memset(name, 'x', length); /* OVERRUNS */
    free(next);
    hits++;
}

APART static void stack_overrun(void) {
    char name[16];
    memset(name, 'x', length); /* SMASHES */
    hits += name[3];
}

APART static int depth_of(int number) {
    if (number == 0) return 0;
    int below = depth_of(number - 2); /* RECURS */
    hits = below;
    return below + 1;
}

static void recursion(void) {
    hits = depth_of(length + 1);
}

static void *open_late(void *unused) {
    step = 1;
    sleep(1000);
    current = calloc(1, sizeof *current); /* TOO_LATE */
    return unused;
}

static void unwritten(void) {
    start(open_late);
    await_step(1);
    hits = current->balance; /* TOO_EARLY */
}

static void uninitialised(void) {
    open_account();
    current->balance = 5;
    close_account();
    current = malloc(sizeof *current); /* ALLOCATES_AGAIN */
    assert(current->balance == 0);
}

static void *count_hit(void *unused) {
    await_step(1);
    hits++; /* INTRUDES */
    step = 2;
    return unused;
}

static void lost_update(void) {
    pthread_t thread = start(count_hit);
    int seen = hits; /* READS_HITS */
    step = 1;
    await_step(2);
    hits = seen + 1; /* WRITES_HITS */
    pthread_join(thread, NULL);
    assert(hits == 2);
}

static void *take_seat(void *unused) {
    await_step(1);
    pthread_mutex_lock(&lock);
    seats--; /* TAKES_FIRST */
    pthread_mutex_unlock(&lock);
    return unused;
}

static void check_then_act(void) {
    pthread_t thread = start(take_seat);
    pthread_mutex_lock(&lock);
    int has_seat = seats > 0; /* CHECKS */
    pthread_mutex_unlock(&lock);
    step = 1;
    pthread_join(thread, NULL);
    if (has_seat) {
        pthread_mutex_lock(&lock);
        seats--; /* ACTS */
        pthread_mutex_unlock(&lock);
    }
    assert(seats >= 0);
}

APART static void measure(void) {
    length = length * 3; /* MISCOUNTS */
}

static void bad_status(void) {
    measure();
    if (length > 100) {
        fprintf(stderr, "too long\n");
        exit(3);
    }
}

static void invalid_free(void) {
    open_account();
    free(&current->balance); /* FREES_INSIDE */
    hits++;
}

APART static void lend_account(void) {
    volatile struct account own = {.id = 7};
    current = (struct account *)&own; /* LENDS */
    usleep(1);
    hits += own.id;
}

APART static void reuse_stack(void) {
    volatile long words[32];
    for (int i = 0; i < 32; i++) words[i] = hits + 1;
}

static void use_after_return(void) {
    lend_account();
    reuse_stack();
    assert(current->id == 7); /* USES_LOCAL */
}

static void closed_descriptor(void) {
    char byte;
    int descriptor = open("/dev/zero", O_RDONLY);
    close(descriptor); /* CLOSES */
    if (read(descriptor, &byte, 1) < 0) abort();
}

static void broken_pipe(void) {
    int ends[2];
    if (pipe(ends)) return;
    close(ends[0]); /* CLOSES_READER */
    hits = write(ends[1], "x", 1);
}

APART static void set_up(void) {
    if (length < 50) return; /* GIVES_UP */
    current = calloc(1, sizeof *current);
}

static void skipped_assignment(void) {
    set_up();
    hits = current->id;
}

static void *drop_account(void *unused) {
    current = NULL; /* DROPS */
    step = 1;
    return unused;
}

static void plain_race(void) {
    open_account();
    start(drop_account);
    await_step(1);
    hits = current->id; /* USES_DROPPED */
}

static void failing_child(void) {
    int status;
    measure();
    if (fork() == 0) _exit(hits / (length - 120)); /* DIVIDES */
    wait(&status);
    assert(WIFEXITED(status)); /* CHECKS_CHILD */
}

static void *rest(void *unused) {
    __atomic_fetch_add(&step, 1, __ATOMIC_SEQ_CST);
    for (;;) pause();
    return unused;
}

static void crowd(void) {
    for (int i = 0; i < 200; i++) start(rest);
    await_step(200);
    hits = current->flags;
}

static void long_run(void) {
    open_account();
    for (int i = 0; i < 200000000; i++) current->balance ^= i;
    assert(current->balance == 1);
}

#define WAY(name) {#name, name}

int main(int count, char **words) {
    static const struct { const char *name; void (*fail)(void); } ways[] = {
        WAY(use_after_free), WAY(double_free), WAY(heap_overrun), WAY(stack_overrun),
        WAY(recursion), WAY(unwritten), WAY(uninitialised), WAY(lost_update), WAY(check_then_act),
        WAY(bad_status), WAY(invalid_free), WAY(use_after_return), WAY(closed_descriptor),
        WAY(broken_pipe), WAY(skipped_assignment), WAY(plain_race), WAY(failing_child), WAY(crowd),
        WAY(long_run),
    };
    for (size_t i = 0; count > 1 && i < sizeof ways / sizeof *ways; i++)
        if (!strcmp(words[1], ways[i].name)) ways[i].fail();
    return 0;
}
