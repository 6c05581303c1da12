/* Fills much memory, says so, rewrites all of it, and divides by a zero that it stored on the way.
 * Given a path, it waits for that to exist before it rewrites. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PAGES = 30000, WORDS = 512 };

static long (*pages)[WORDS];
static volatile int divisor = 3;

int main(int count, char **words)
{
    pages = malloc(PAGES * sizeof *pages);
    for (int page = 0; page < PAGES; page++)
        pages[page][0] = page + 1;
    puts("request 1 at 0: filled");
    fflush(stdout);
    while (count > 1 && access(words[1], F_OK) != 0)
        for (volatile int spin = 0; spin < 200000; spin++) {
        }
    for (int page = 0; page < PAGES; page++) {
        pages[page][0] *= 2;
        if (page == 5)
            divisor = 0; /* CORRUPTS */
    }
    return PAGES / divisor; /* CRASHES */
}
