/* Instructions that answer differently each time, at each operand size. */
#include "support.h"

/* Tries until the carry flag reports success, and checks the bits outside the operand. */
#define DRAW(instruction, size, kept_mask, kept)                                                 \
    do {                                                                                         \
        uint64_t value;                                                                          \
        bool ready = false;                                                                      \
        while (!ready) {                                                                         \
            value = -1;                                                                          \
            __asm__ volatile(instruction " %" size "0" : "+r"(value), "=@ccc"(ready));           \
        }                                                                                        \
        CHECK((value & kept_mask) == kept);                                                      \
        SAY(instruction " %016lx", value);                                                       \
    } while (0)

#define DRAW_EACH_SIZE(instruction)                                                              \
    do {                                                                                         \
        DRAW(instruction, "q", 0, 0);                                                            \
        DRAW(instruction, "k", ~0xfffffffful, 0);                                                \
        DRAW(instruction, "w", ~0xfffful, ~0xfffful);                                            \
    } while (0)

int main(void)
{
    uint64_t low = -1, high = -1, processor = -1;
    if (cpu_has("rdtscp")) {
        __asm__ volatile("rdtscp" : "+a"(low), "+d"(high), "+c"(processor));
        CHECK((low | high | processor) >> 32 == 0);
        SAY("rdtscp %lx %lx on %lx", high, low, processor);
    }
    if (cpu_has("rdrand"))
        DRAW_EACH_SIZE("rdrand");
    if (cpu_has("rdseed"))
        DRAW_EACH_SIZE("rdseed");
    if (cpu_has("rdpid")) {
        __asm__ volatile("rdpid %0" : "=r"(processor));
        CHECK(processor >> 32 == 0);
        SAY("rdpid %lx", processor);
    }
    /* Linux keeps the processor's number in the limit of this segment. */
    uint32_t limit = 0;
    __asm__ volatile("lsl %1, %0" : "+r"(limit) : "r"(0x7b) : "cc");
    SAY("lsl %x, getcpu %d, pid %d", limit, sched_getcpu(), getpid());
    return 0;
}
