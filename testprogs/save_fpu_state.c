/* The xsave family, fxsave and fnstenv round-trip registers. Their images are printed, so any
 * host address or stale byte in them shows as a difference. */
#include "support.h"

static unsigned char image[2 * PAGE] __attribute__((aligned(64)));

#define ROUND_TRIP(save, restore, bytes_kept)                                                    \
    do {                                                                                         \
        uint64_t in[4] = {entropy(), entropy(), entropy(), entropy()}, out[4], integer;          \
        memset(image, 0, sizeof image);                                                          \
        __asm__ volatile("vmovdqu %[in], %%ymm9; fildq %[in];" save " %[image];"                 \
                         "vzeroall; fninit;" restore " %[image];"                                \
                         "vmovdqu %%ymm9, %[out]; fistpq %[integer]"                             \
                         : [out] "=m"(out), [integer] "=m"(integer), [image] "+m"(image)         \
                         : [in] "m"(in), "a"(7), "d"(0)                                          \
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",       \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");\
        CHECK(integer == in[0] && memcmp(in, out, bytes_kept) == 0);                             \
        SAY(save " %016lx", digest(image, sizeof image));                                        \
    } while (0)

int main(void)
{
    uint32_t enabled, high;
    __asm__ volatile("xgetbv" : "=a"(enabled), "=d"(high) : "c"(0));
    CHECK((enabled & 7) == 7);
    ROUND_TRIP("xsave", "xrstor", 32);
    ROUND_TRIP("xsave64", "xrstor64", 32);
    ROUND_TRIP("fxsave", "fxrstor", 16);
    ROUND_TRIP("fxsave64", "fxrstor64", 16);
    ROUND_TRIP("fnsave", "frstor", 0);
    if (cpu_has("xsavec"))
        ROUND_TRIP("xsavec", "xrstor", 32);
    if (cpu_has("xsaveopt"))
        ROUND_TRIP("xsaveopt", "xrstor", 32);

    uint32_t environment[7];
    __asm__ volatile("fninit; fld1; fnstenv %0; fldenv %0; fstp %%st" : "=m"(environment));
    CHECK((environment[0] & 0xffff) == 0x37f && (environment[1] >> 11 & 7) == 7);
    SAY("xcr0 %x, last x87 instruction %08x", enabled, environment[3]);
    return 0;
}
