/* A large private mapping of a file that is mostly holes. Its data is seen, also after the pages are
 * discarded and after the file is written to. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { PAGE = 4096, LENGTH = 64 << 20 };

int main(void)
{
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    const long places[] = {0, PAGE + 5, LENGTH / 2 - 2, LENGTH - 9};
    CHECK(file >= 0 && ftruncate(file, LENGTH) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pwrite(file, "data", 4, places[i]) == 4);
    CHECK(lseek(file, 77, SEEK_SET) == 77);

    char *view = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, PAGE);
    CHECK(view != MAP_FAILED && lseek(file, 0, SEEK_CUR) == 77);
    for (int i = 1; i < 4; i++)
        CHECK(strcmp(view + places[i] - PAGE, "data") == 0);
    view[5] = 'D';
    CHECK(madvise(view, PAGE, MADV_DONTNEED) == 0 && pwrite(file, "late", 4, 100 * PAGE) == 4);
    printf("%s %s %d\n", view + 5, view + 99 * PAGE, view[200 * PAGE]);
    return 0;
}
