/* What -O2 hides: dead variables, arguments whose registers are reused, and tail calls. */
#include <stdio.h>
#include <sys/random.h>

#define KEEP __attribute__((noinline))

static volatile long sink;

KEEP long draw(void)
{
    unsigned short value = 0;
    return getrandom(&value, sizeof value, 0) > 0 ? value + 1000 : -1;
}

KEEP void deepest(long sum)
{
    sink = sum; /* DEEPEST */
}

static void (*volatile chosen)(long) = deepest;

KEEP void indirectly(long sum)
{
    chosen(sum + 1); /* INDIRECT */
}

KEEP void directly(long sum)
{
    indirectly(sum + 10); /* DIRECT */
}

KEEP void pong(long left);

KEEP void ping(long left)
{
    sink = left;
    if (left == 0)
        deepest(draw());
    else
        pong(left - 1); /* PING */
}

KEEP void pong(long left)
{
    sink = -left;
    ping(left); /* PONG */
}

KEEP void announce(const char *text)
{
    puts(text); /* ANNOUNCE */
}

KEEP long descend(long level)
{
    long own = draw(); /* OWN */
    printf("level %ld drew %ld\n", level, own);
    if (level > 0)
        sink = descend(level - 1); /* DESCEND */
    else
        sink = draw(); /* LOWEST */
    return sink;
}

KEEP void count(void)
{
    for (int round = 0; round < 3; round++) /* COUNT */
        sink = draw(); /* COUNTED */
}

int main(void)
{
    long ticket = draw();
    printf("ticket %ld\n", ticket); /* TICKET */
    directly(draw()); /* CALL */
    ping(draw() > 0 ? 2 : 0);
    announce("announced");
    descend(draw() > 0 ? 2 : 0);
    count();
    return 0;
}
