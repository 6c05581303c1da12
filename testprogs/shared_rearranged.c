/* remap_file_pages reverses the pages of a shared mapping. */
#include "support.h"

enum { PAGES = 4, WORDS = PAGE / 8 };

int main(void)
{
    volatile uint64_t *words = mmap(NULL, PAGES * PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint64_t first = entropy();
    for (int page = 0; page < PAGES; page++)
        words[page * WORDS] = first + page;
    for (int page = 0; page < PAGES; page++)
        CHECK(remap_file_pages((void *)&words[page * WORDS], PAGE, 0, PAGES - 1 - page, 0) == 0);
    for (int page = 0; page < PAGES; page++)
        CHECK(words[page * WORDS] == first + PAGES - 1 - page);

    CHECK(remap_file_pages((void *)words, PAGE, 0, 0, 0) == 0);
    words[0] = ~first;
    CHECK(words[(PAGES - 1) * WORDS] == ~first);
    CHECK_FAILS(remap_file_pages(map_pages(1, RW), PAGE, 0, 0, 0), EINVAL);
    SAY("%016lx", words[WORDS]);
    return 0;
}
