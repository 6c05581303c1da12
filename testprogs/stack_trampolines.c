/* Nested functions run trampolines on an executable stack, beside busy data and signal frames. */
/* build: -Wl,-z,execstack */
#include "support.h"

__attribute__((noipa)) static long apply(long (*function)(long), long argument)
{
    CHECK(raise(SIGUSR1) == 0);
    return function(argument);
}

__attribute__((noipa)) static long add(long left, long right)
{
    long add_left(long value) { return left + value; }
    return apply(add_left, right);
}

__attribute__((noipa)) static long subtract(long left, long right)
{
    long from_left(long value) { return left - value; }
    return apply(from_left, right);
}

static void *calculate(void *unused)
{
    long base = entropy() % 100000;
    for (long i = 0; i < 30; i++)
        CHECK(add(base, i) == base + i && subtract(base, i) == base - i);
    SAY("base %ld", base);
    return NULL;
}

int main(void)
{
    handle(SIGUSR1, do_nothing, 0);
    calculate(NULL);
    join_thread(start_thread(calculate, NULL));
    return 0;
}
