/* Every rep form at every width, in both directions, with empty counts, overlap and 32-bit
 * addresses. */
#include "support.h"

static char *from, *to;
static long count;
static bool equal;

#define RUN(text, source, target, times, value)                                                  \
    do {                                                                                         \
        uint64_t rax = (value);                                                                  \
        from = (source), to = (target), count = (times);                                         \
        __asm__ volatile("cmp %%eax, %%eax;" text "; cld"                                        \
                         : "+S"(from), "+D"(to), "+c"(count), "+a"(rax), "=@ccz"(equal)          \
                         : : "memory");                                                          \
    } while (0)

#define TRY_WIDTH(suffix, size)                                                                  \
    do {                                                                                         \
        memset(b, 0, PAGE);                                                                      \
        RUN("rep movs" suffix, a, b, n, 0);                                                      \
        CHECK(count == 0 && to == b + n * size && !memcmp(a, b, n * size) && !b[n * size]);      \
        RUN("repe cmps" suffix, a, b, n, 0);                                                     \
        CHECK(count == 0 && equal);                                                              \
        b[7 * size] ^= 1;                                                                        \
        RUN("repe cmps" suffix, a, b, n, 0);                                                     \
        CHECK(count == n - 8 && !equal && from == a + 8 * size);                                 \
        RUN("repne cmps" suffix, a + 7 * size, b + 7 * size, n, 0);                              \
        CHECK(count == n - 2 && equal);                                                          \
        memset(b, 0, PAGE);                                                                      \
        RUN("std; rep stos" suffix, a, b + n * size, n, -1);                                     \
        CHECK(to == b && !b[0] && all_bytes_are(b + size, n * size, 0xff));                      \
        RUN("repne scas" suffix, a, b + size, -1, 0);                                            \
        CHECK(count == -2 - n && equal);                                                         \
        RUN("std; repe scas" suffix, a, b + n * size, PAGE, -1);                                 \
        CHECK(count == PAGE - n - 1 && !equal && to == b - size);                                \
        RUN("rep lods" suffix, a, b, n, 0);                                                      \
        CHECK(from == a + n * size);                                                             \
        RUN("repne cmps" suffix, NULL, NULL, 0, 0);                                              \
        CHECK(count == 0 && equal && !from && !to);                                              \
    } while (0)

int main(void)
{
    char *a = mmap(NULL, 2 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    CHECK(a != MAP_FAILED && getrandom(a, PAGE, 0) == PAGE);
    char *b = a + PAGE;
    long n = 20 + entropy() % 400;
    TRY_WIDTH("b", 1);
    TRY_WIDTH("w", 2);
    TRY_WIDTH("l", 4);
    TRY_WIDTH("q", 8);
    RUN("addr32 rep movsb", a, b, 1l << 40 | n, 0);
    CHECK((int)count == 0 && to == b + n && memcmp(a, b, n) == 0);
    RUN("rep movsb", b, b + 1, n, 0);
    CHECK(all_bytes_are(b, n + 1, (unsigned char)a[0]));
    SAY("%ld elements, %016lx", n, digest(a, 2 * PAGE));
    return 0;
}
