/* Branches with identical tails, which compilers merge at -Os and often at -O2.
 * The arguments say which way each goes, and how the program ends. */
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline))

static volatile int sink;
static int *volatile nowhere;

KEEP void left(void) { sink = 1; }
KEEP void right(void) { sink = 2; }
KEEP void note(int number) { sink = number; }

KEEP void same_tails(int way)
{
    if (way) {
        left(); /* SAME_LEFT */
        note(7); /* SAME_LEFT_1 */
        note(8); /* SAME_LEFT_2 */
    } else {
        right(); /* SAME_RIGHT */
        note(7); /* SAME_RIGHT_1 */
        note(8); /* SAME_RIGHT_2 */
    }
    while (sink > 100)
        note(sink - 1);
}

KEEP void other_arguments(int way)
{
    if (way) {
        left();
        note(3); /* OTHER_LEFT */
    } else {
        right();
        note(4); /* OTHER_RIGHT */
    }
    while (sink > 100)
        note(sink - 1);
}

KEEP void crash(int way)
{
    if (way) {
        left();
        *nowhere = 1; /* CRASH_LEFT */
    } else {
        right();
        *nowhere = 1; /* CRASH_RIGHT */
    }
    while (sink > 100)
        note(sink - 1);
}

KEEP void give_up(int way)
{
    if (way == 1) /* TEST_LEFT */
        abort(); /* ABORT_LEFT */
    left();
    if (way == 0) /* TEST_RIGHT */
        abort(); /* ABORT_RIGHT */
    right();
}

static inline void require(int holds)
{
    if (!holds)
        abort(); /* REQUIRE */
}

KEEP void check_twice(int way)
{
    require(way != 1); /* REQUIRE_LEFT */
    left();
    require(way != 0); /* REQUIRE_RIGHT */
    right();
}

#define CHECK(holds) do { if (!(holds)) abort(); } while (0)

KEEP void check_in_line(int way)
{
    CHECK(way != 1); /* MACRO_LEFT */
    left();
    CHECK(way != 0); /* MACRO_RIGHT */
    right();
}

KEEP void choose(int way)
{
    switch (way * 3 + (sink > 99)) {
    case 0:
        sink += 4;
        note(2); /* CASE_RIGHT */
        break;
    case 1:
        left();
        note(2);
        break;
    case 2:
        sink *= 5;
        note(2);
        break;
    case 3:
        sink ^= 9;
        note(2); /* CASE_LEFT */
        break;
    case 4:
        sink -= 19;
        note(2);
        break;
    }
    sink++;
}

int main(int argc, char **argv)
{
    int way = argv[1][0] == 'l';
    same_tails(way);
    other_arguments(way);
    void (*const endings[])(int) = {crash, give_up, check_twice, check_in_line, choose};
    endings[atoi(argv[2])](way);
    return argc;
}
