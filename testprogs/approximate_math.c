/* Instructions whose low bits depend on the processor: reciprocals and x87 transcendentals. */
/* build: -mavx -lm */
#include "support.h"
#include <immintrin.h>
#include <math.h>

static uint64_t results;

static void expect_near(long double actual, double expected, double tolerance)
{
    CHECK(fabsl(actual - expected) <= tolerance * fabs(expected));
    results = results * 31 + digest(&actual, 10);
}

#define X87(text, x) ({ long double y; __asm__ volatile(text : "=t"(y) : "0"((long double)x)); y; })

int main(void)
{
    const double rough = 1.5 / 4096, fine = 1e-12;
    for (int i = 0; i < 200; i++) {
        float x = 0.1 + entropy() % 100000 / 125000.0;
        __m128 legacy = _mm_set1_ps(x);
        __asm__("rcpps %0, %0" : "+x"(legacy));
        expect_near(legacy[3], 1 / x, rough);
        __asm__("rsqrtss %1, %0" : "+x"(legacy) : "m"(x));
        expect_near(legacy[0], 1 / sqrt(x), rough);
        expect_near(legacy[1], 1 / x, rough);
        expect_near(_mm256_rcp_ps(_mm256_set1_ps(x))[7], 1 / x, rough);
        expect_near(_mm256_rsqrt_ps(_mm256_set1_ps(x))[5], 1 / sqrt(x), rough);
        expect_near(X87("fsin", x), sin(x), fine);
        expect_near(X87("fcos", x), cos(x), fine);
        expect_near(X87("fptan; fstp %%st", x), tan(x), fine);
        expect_near(X87("fld1; fpatan", x), atan(x), fine);
        expect_near(X87("f2xm1", x), exp2(x) - 1, fine);
        expect_near(X87("fld1; fxch; fyl2x", x), log2(x), fine);
    }
    volatile __m128 special = {0, -0.0, INFINITY, -1};
    __m128 inverse = _mm_rcp_ps(special), root = _mm_rsqrt_ps(special);
    CHECK(inverse[0] == INFINITY && inverse[1] == -INFINITY && inverse[2] == 0 && isnan(root[3]));
    SAY("results %016lx", results);
    return 0;
}
