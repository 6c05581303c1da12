// Calls and loops that an optimiser inlines, clones, splits and duplicates.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))
#define TWO_STATEMENTS(x) do { sink = x; sink = x + 1; } while (0)

struct point { int x, y; };
enum colour { RED, GREEN = 5 };
struct point origin = {1, 2};
volatile enum colour colour = GREEN;
volatile int sink, five = 5;

static inline int inner(int x)
{
    sink = x; // inner-first
    return x * 3; // inner-last
}

static inline int outer(int x)
{
    int y = inner(x); // outer-first
    y += inner(y); // outer-second
    return y; // outer-last
}

static KEEP int cloned(int x, int unused, int constant)
{
    sink = x * constant; // cloned
    return sink;
}

int split(int x)
{
    if (__builtin_expect(x < 3, 1)) // split-first
        return x;
    for (int i = 0; i < x; i++) {
        printf("%d %d\n", i, sink);
        printf("%d %d\n", x, five);
        printf("%d %d\n", sink, five);
    }
    return sink;
}

KEEP int with_cold_part(int x)
{
    if (x == 1000) // cold-first
        abort();
    return x + 1;
}

KEEP void loops(int count)
{ // loops-heading
    for (int i = 0; i < count; i++) { // for
        // before-body
        sink = i; // body
        TWO_STATEMENTS(i); // macro
    }
    for (int i = 0; i < 3; i++)
        sink += inner(i); // unrolled
}

KEEP void branches(int which)
{
    assert(which >= 0 && which < five); // assertion
    switch (which) {
    case 0: sink = 7; break;
    case 1: sink += 2; break;
    case 2: five = 5; break;
    case 3: sink *= 3; break;
    default: sink ^= 9;
    }
    sink = which; // joined
}

int discarded(int x)
{
    return x * five; // discarded
}

int main(int argc, char **argv)
{
    __asm__ volatile("int3");
    sink = outer(five); // main-first
    sink = outer(sink); // main-second
    sink = cloned(five, 1, 4) + cloned(sink, 2, 4);
    sink = split(five) + split(argc) + split(five - 4);
    sink = with_cold_part(five);
    loops(five);
    for (int i = 0; i < five; i++)
        branches(i);
    sink = strlen(argv[0]);
    puts(argv[0]);
    return origin.x - 1;
}
