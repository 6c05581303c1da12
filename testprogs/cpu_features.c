/* Lists some features that cpuid shows, and uses one that a default recording hides. */
#include "support.h"
#include <cpuid.h>

int main(void)
{
    unsigned eax, ebx, edx, basic, extended, ecx;
    __cpuid(1, eax, ebx, basic, edx);
    __cpuid_count(7, 0, eax, extended, ecx, edx);
    SAY("%s%s%s%s%s", extended & bit_AVX2 ? "avx2 " : "", basic & bit_AES ? "aes " : "",
        basic & bit_RDRND ? "rdrand " : "", extended & bit_ADX ? "adx " : "",
        extended & bit_AVX512F ? "avx512f " : "");
    uint64_t value = entropy(), sum = value;
    if (extended & bit_ADX) {
        __asm__("stc; adcx %0, %0" : "+r"(sum) : : "cc");
        CHECK(sum == 2 * value + 1);
    }
    SAY("sum %016lx", sum);
    return 0;
}
