/* One thread saves and restores its vector state, while others use the image of xmm15. The image
 * straddles two pages, with that register in the second. */
#include "race.h"

enum { STEPS = 2000, XMM15 = 160 + 15 * 16, X87_AND_SSE = 3 };

static char *image;

#define THROUGH_IMAGE(save, restore, value) \
    __asm__ volatile("movq %0, %%xmm15;" save " (%1);" restore " (%1); movq %%xmm15, %0" \
                     : "+r"(value) : "r"(image), "a"(X87_AND_SSE), "d"(0) : "xmm15", "memory")

static uint64_t use_image(int id)
{
    volatile uint64_t *slot = (uint64_t *)(image + XMM15);
    uint64_t seen = 0;
    for (int step = 0; step < (id == 0 ? STEPS : 20 * STEPS); step++) {
        uint64_t value = id + 1;
        if (id > 0) {
            value = *slot;
            *slot = id + 1;
        } else if (step % 2 && __builtin_cpu_supports("avx")) {
            THROUGH_IMAGE("xsave64", "xrstor64", value);
        } else {
            THROUGH_IMAGE("fxsave64", "fxrstor64", value);
        }
        CHECK(value <= RACERS);
        seen = fold(seen, value);
    }
    return seen;
}

int main(void)
{
    image = map_pages(2, RW) + PAGE - 256;
    race_threads("xsave", use_image);
    return 0;
}
