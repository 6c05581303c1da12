/* Different code appears at one address through munmap, MAP_FIXED, mremap, MADV_DONTNEED and a
 * write to the mapped file. */
#include "support.h"

static int file_returning(int value)
{
    char code[6];
    int file = memfd_create("code", 0);
    emit_constant(code, value);
    CHECK(write(file, code, sizeof code) == sizeof code);
    return file;
}

int main(void)
{
    char *place = map_pages(1, RWX);
    int base = entropy() % 100000;
    int_function function = emit_constant(place, -1);
    CHECK(function() == -1);
    for (int value = base; value < base + 50; value += 5) {
        int first = file_returning(value), second = file_returning(value + 1);
        CHECK(munmap(place, PAGE) == 0);
        CHECK(mmap(place, PAGE, RX, MAP_PRIVATE | MAP_FIXED, first, 0) == place);
        CHECK(function() == value);
        CHECK(pwrite(first, &(int){-value}, 4, 1) == 4 && function() == -value);
        CHECK(mmap(place, PAGE, RWX, MAP_PRIVATE | MAP_FIXED, second, 0) == place);
        CHECK(function() == value + 1 && emit_constant(place, value + 2)() == value + 2);
        CHECK(madvise(place, PAGE, MADV_DONTNEED) == 0 && function() == value + 1);

        char *other = map_pages(1, RWX);
        CHECK(emit_constant(other, value + 3)() == value + 3);
        CHECK(mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
        CHECK(function() == value + 3 && emit_constant(place, value + 4)() == value + 4);
    }
    SAY("%d at %p", function(), place);
    return 0;
}
