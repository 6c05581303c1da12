/* Loops, recursion, a switch, callbacks, a jump and inlined helpers, for stepping through.
 * Every statement does something that the optimiser must keep. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline))

static volatile int sink;
static jmp_buf escape;

static inline int twice(int value)
{
    sink = value; /* TWICE */
    return sink * 2;
}

static inline int outer(int value)
{
    int first = twice(value); /* OUTER */
    sink = first;
    return twice(first + 1);
}

KEEP int factorial(int n)
{
    if (n < 2)
        return sink = 1; /* BOTTOM */
    int smaller = factorial(n - 1); /* RECURSE */
    sink = smaller; /* RETURNED */
    return n * smaller;
}

KEEP int classify(int kind)
{
    switch (kind) {
    case 0:
        sink = 10;
        break;
    case 1:
        sink = 11;
        /* fall through */
    case 2:
        sink += 12;
        break;
    default:
        sink = -1;
    }
    return sink;
}

KEEP void leave(void)
{
    longjmp(escape, 1); /* JUMP */
}

static int (*volatile chosen)(int) = classify;

int main(int argc, char **argv)
{
    int total = argc; /* FIRST */
    for (int i = 0; i < argc + 2; i++) {
        total += chosen(i); /* LOOP */
        sink = total;
    }
    total += outer(total); /* INLINED */
    total += factorial(argc + 2); /* FACTORIAL */
    sink = total; /* AFTER */
    if (setjmp(escape) == 0)
        leave(); /* LEAVE */
    printf("walked %d\n", sink); /* PRINT */
    return 0; /* LAST */
}
