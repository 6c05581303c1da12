/* Wrong values of many origins, for `why`. The argument chooses one. */
#define _GNU_SOURCE
#include <assert.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct record { long left, right; char padding[9000]; long last; };

volatile int knob = 3;
volatile long rounds = 3000000, sink;
int limit = 41; /* LIMIT */
int *volatile shared;

APART static void burn(void)
{
    for (long round = 0; round < rounds; round++)
        sink += round; /* BURN */
}

APART static void copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size); /* COPY */
}

APART static void copies(void)
{
    static struct record first, second, third;
    first.left = knob + 1;  /* LEFT */
    first.right = knob * 5; /* RIGHT */
    first.last = knob - 1;  /* LAST */
    copy(&second, &first, sizeof first);
    copy((char *)&third + 1, &second, 16);
    copy(&third, (char *)&third + 1 + 8, knob + 5);
    assert(((volatile struct record *)&third)->left == 0); /* COPIES */
}

APART static int larger(int one, int other)
{
    return one > other ? one : other; /* LARGER */
}

APART static void choice(void)
{
    int small = knob + 1; /* SMALL */
    int large = knob * 9; /* LARGE */
    assert(larger(small, large) < 10); /* CHOICE */
}

APART static void input(void)
{
    char divisor;
    if (read(open("/dev/zero", O_RDONLY), &divisor, 1) == 1) /* READ */
        sink = 100 / divisor; /* DIVIDE */
}

APART static void scribble(void)
{
    volatile long junk[64];
    for (int index = 0; index < 64; index++)
        junk[index] = 77; /* SCRIBBLE */
}

APART static void unset(void)
{
    volatile long total; /* UNSET */
    if (knob == 0)
        total = 0; /* SKIPPED */
    if (knob == 4)
        burn();
    if (total != 0) /* USE_UNSET */
        abort();
}

APART static void fresh(void)
{
    volatile long *old = malloc(64);
    old[5] = 9; /* EARLIER_OWNER */
    free((void *)old);
    volatile long *block = malloc(64); /* FRESH */
    if (knob == 4)
        burn();
    assert(block[5] == 0); /* USE_FRESH */
}

static void on_signal(int number)
{
    shared = (int *)(long)(number * 2); /* HANDLER */
}

APART static void interrupted(void)
{
    signal(SIGUSR1, on_signal);
    int offset = knob * 2; /* OFFSET */
    raise(SIGUSR1);
    shared[offset] = 1; /* AFTER_SIGNAL */
}

static void *clear(void *argument)
{
    shared = argument; /* CLEAR */
    return NULL;
}

APART static void threads(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, clear, (void *)24); /* CREATE */
    burn();
    pthread_join(thread, NULL);
    *shared = 1; /* AFTER_JOIN */
}

APART static int forked(void)
{
    shared = (int *)(long)(knob * 8); /* BEFORE_FORK */
    if (fork() == 0)
        *shared = 1; /* IN_CHILD */
    int status;
    wait(&status);
    return status != 0;
}

APART static void smash(void)
{
    char name[8];
    char *volatile target = name;
    memset(target, 'A', knob * 20); /* SMASH */
} /* SMASHED */

APART static void wild(void)
{
    void (*volatile action)(void) = (void (*)(void))(long)(knob + 13); /* ACTION */
    action(); /* WILD */
    sink++;
}

APART static int descend(int depth)
{
    if (depth == 0) /* BASE_CASE */
        return 0;
    sink = descend(depth - 2); /* DESCEND */
    return sink;
}

APART static void distant(void)
{
    shared = (int *)(long)(knob + 5); /* LONG_AGO */
    long offset = knob * 7;           /* KEPT */
    burn();
    shared[offset] = 1; /* DISTANT */
}

APART static void churn(void)
{
    burn();
    assert(sink == 0); /* CHURN */
}

APART static void floats(void)
{
    volatile double price = knob * 0.5; /* PRICE */
    volatile double other = knob * 1.5; /* UNRELATED */
    double total = price * 3;           /* TOTAL */
    assert(total < 1); /* FLOATS */
    sink = other;
}

APART static int status(void)
{
    if (knob < limit) /* TOO_FEW */
        return 7;
    puts("enough");
    return 0;
}

APART static void resized(void)
{
    volatile int *numbers = calloc(8, sizeof(int));
    numbers[4] = knob;     /* BESIDE */
    numbers[5] = knob - 3; /* ZERO */
    shared = malloc(100);
    numbers = realloc((void *)numbers, 4000);
    numbers = realloc((void *)numbers, 40000000);
    sink = 100 / numbers[5]; /* RESIZED */
}

APART static void missing(void)
{
    char line[16];
    FILE *file = fopen("/no/such/file", "r");  /* OPEN */
    sink = fgets(line, sizeof line, file) != 0; /* MISSING */
}

int main(int count, char **arguments)
{
    const char *name = arguments[1];
    if (count > 2)
        knob = atoi(arguments[2]); /* KNOB */
    if (!strcmp(name, "copies")) copies();
    if (!strcmp(name, "choice")) choice();
    if (!strcmp(name, "input")) input();
    if (!strcmp(name, "unset")) scribble(), unset();
    if (!strcmp(name, "fresh")) fresh();
    if (!strcmp(name, "interrupted")) interrupted();
    if (!strcmp(name, "threads")) threads();
    if (!strcmp(name, "forked")) return forked();
    if (!strcmp(name, "smash")) smash();
    if (!strcmp(name, "wild")) wild();
    if (!strcmp(name, "descend")) descend(knob);
    if (!strcmp(name, "distant")) distant();
    if (!strcmp(name, "churn")) churn();
    if (!strcmp(name, "floats")) floats();
    if (!strcmp(name, "resized")) resized();
    if (!strcmp(name, "missing")) missing();
    if (!strcmp(name, "status")) return status();
    if (!strcmp(name, "variable") && getenv("MODE")[0] == 'x') /* VARIABLE */
        errx(4, "bad mode");
    return 0;
}
