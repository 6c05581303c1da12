/* Fills much memory, says so, rewrites all of it, and divides by a zero that it stored on the way. */
#include <stdio.h>
#include <stdlib.h>

enum { PAGES = 30000, WORDS = 512 };

static long (*pages)[WORDS];
static volatile int divisor = 3;

int main(void)
{
    pages = malloc(PAGES * sizeof *pages);
    for (int page = 0; page < PAGES; page++)
        pages[page][0] = page + 1;
    puts("request 1 at 0: filled");
    fflush(stdout);
    for (int page = 0; page < PAGES; page++) {
        pages[page][0] *= 2;
        if (page == 5)
            divisor = 0; /* CORRUPTS */
    }
    return PAGES / divisor; /* CRASHES */
}
