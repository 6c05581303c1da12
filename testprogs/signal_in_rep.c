/* Timer signals land inside a long rep stosb, and see registers that agree with memory. */
#include "support.h"

enum { SIZE = 4 << 20, SAMPLES = 5 };

void fill(char *to, int unused, int value, long count);
extern const char at_rep[];
ASSEMBLY("fill: mov %edx, %eax\n"
         "at_rep: rep stosb; ret");

static char *buffer;
static volatile long taken, remaining[SAMPLES];

static void on_alarm(int number, siginfo_t *info, void *context)
{
    const greg_t *regs = REGISTERS(context);
    if (regs[REG_RIP] != (greg_t)at_rep || taken == SAMPLES)
        return;
    const char *next = (const char *)regs[REG_RDI];
    CHECK(next + regs[REG_RCX] == buffer + SIZE);
    CHECK(next == buffer || next[-1] == (char)regs[REG_RAX]);
    remaining[taken++] = regs[REG_RCX];
}

int main(void)
{
    buffer = map_pages(SIZE / PAGE, RW);
    handle(SIGALRM, on_alarm, 0);
    alarm_every(500);
    for (int value = 1; value < 200 && taken < SAMPLES; value++) {
        fill(buffer, 0, value, SIZE);
        CHECK(buffer[0] == (char)value && buffer[SIZE - 1] == (char)value);
    }
    alarm_every(0);
    SAY("%p: %ld samples, %016lx", buffer, taken, digest((void *)remaining, sizeof remaining));
    return 0;
}
