/* A JIT that never has a page writable and executable at once. A caller on another page, which
 * never changes, must reach each new version. */
#include "support.h"

int main(void)
{
    char *caller = map_pages(2, RW), *callee = caller + PAGE;
    int distance = PAGE - 5, sum = 0;
    caller[0] = 0xe9;
    memcpy(caller + 1, &distance, sizeof distance);
    CHECK(mprotect(caller, PAGE, RX) == 0);
    for (int round = 0; round < 100; round++) {
        int value = entropy() % 1000;
        CHECK(mprotect(callee, PAGE, RW) == 0);
        int_function function = emit_constant(callee, value);
        CHECK(mprotect(callee, PAGE, RX) == 0);
        for (int i = 0; i < 50; i++)
            CHECK(function() == value && ((int_function)caller)() == value);
        CHECK(memcmp(callee + 1, &value, sizeof value) == 0);
        sum += value;
    }
    SAY("sum %d", sum);
    return 0;
}
