/* Every ymm register, the x87 stack and both control words survive signals, system calls and
 * thread switches. Handlers start with clean state and wreck it. */
#include "support.h"

#define EACH_YMM(text) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" text "\n.endr\n"

struct state {
    uint64_t ymm[16][4];
    int64_t x87[2];
    uint32_t mxcsr, x87_control;
};

/* Loads `in`, spins and yields until *done, and stores `out`. */
void hold(const struct state *in, struct state *out, volatile int *done);
ASSEMBLY("hold:" EACH_YMM("vmovdqu 32*\\n(%rdi), %ymm\\n")
         "   fildq 512(%rdi); fildq 520(%rdi); ldmxcsr 528(%rdi); fldcw 532(%rdi)\n"
         "1: mov $100000, %ecx\n"
         "2: dec %ecx; jnz 2b\n"
         "   mov $24, %eax; syscall; cmpl $0, (%rdx); je 1b\n"
         EACH_YMM("vmovdqu %ymm\\n, 32*\\n(%rsi)")
         "   fistpq 520(%rsi); fistpq 512(%rsi); stmxcsr 528(%rsi); fnstcw 532(%rsi)\n"
         "   vzeroupper; ret");

static volatile int done, signals;

static void wreck(int number, siginfo_t *info, void *context)
{
    uint16_t control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    CHECK(control == 0x37f && __builtin_ia32_stmxcsr() == 0x1f80);
    __asm__ volatile("vzeroall; fninit; fldpi");
    __builtin_ia32_ldmxcsr(0x9fc0);
    done = ++signals >= 30;
}

static void *hold_and_compare(void *rounding)
{
    struct state in, out = {0};
    for (int i = 0; i < 64; i++)
        in.ymm[i / 4][i % 4] = entropy();
    in.x87[0] = entropy(), in.x87[1] = entropy();
    in.mxcsr = 0x1f80 | (long)rounding << 13;
    in.x87_control = 0x37f | (long)rounding << 10;
    hold(&in, &out, &done);
    CHECK(memcmp(&in, &out, sizeof in) == 0);
    SAY("state %016lx", digest(&out, sizeof out));
    return NULL;
}

int main(void)
{
    handle(SIGALRM, wreck, SA_RESTART);
    pthread_t first = start_thread(hold_and_compare, (void *)1);
    pthread_t second = start_thread(hold_and_compare, (void *)2);
    change_mask(SIG_BLOCK, SIGALRM);
    alarm_every(1000);
    hold_and_compare((void *)3);
    join_thread(first);
    join_thread(second);
    return 0;
}
