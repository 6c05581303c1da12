/* A handler rewrites integer registers, flags, vector registers, mxcsr and the signal mask. */
#include "support.h"

enum { XSTATE_BV = 512, YMM_HIGH_HALVES = 576, DEFAULT_MXCSR = 0x1f80, ROUND_UP = 0x5f80 };

static uint64_t before[4], wanted[4];

static void on_illegal(int number, siginfo_t *info, void *context)
{
    ucontext_t *state = context;
    greg_t *regs = REGISTERS(context);
    fpregset_t vectors = state->uc_mcontext.fpregs;
    char *high_half = (char *)vectors + YMM_HIGH_HALVES + 5 * 16;
    CHECK(((uintptr_t)__builtin_frame_address(0) & 15) == 0 && ((uintptr_t)vectors & 63) == 0);
    CHECK(!(__builtin_ia32_readeflags_u64() & DF) && (regs[REG_EFL] & (DF | CF | ZF)) == (DF | ZF));
    CHECK(memcmp(&vectors->_xmm[5], before, 16) == 0 && memcmp(high_half, before + 2, 16) == 0);
    CHECK((*((char *)vectors + XSTATE_BV) & 6) == 6 && vectors->mxcsr == DEFAULT_MXCSR);
    memcpy(&vectors->_xmm[5], wanted, 16);
    memcpy(high_half, wanted + 2, 16);
    vectors->mxcsr = ROUND_UP;
    regs[REG_RIP] += 2;
    regs[REG_RAX] = wanted[0];
    regs[REG_RCX] = wanted[1];
    regs[REG_R11] = wanted[2];
    regs[REG_EFL] = (regs[REG_EFL] & ~(ARITHMETIC_FLAGS | DF)) | CF | SF | OF;
    sigaddset(&state->uc_sigmask, SIGUSR1);
}

int main(void)
{
    uint64_t after[4], rax, rcx, r11;
    for (int i = 0; i < 4; i++)
        before[i] = entropy(), wanted[i] = entropy();
    handle(SIGILL, on_illegal, 0);
    uint64_t flags;
    __asm__ volatile("vmovdqu %[before], %%ymm5; xor %%eax, %%eax; std; ud2\n"
                     "vmovdqu %%ymm5, %[after]; mov %%r11, %%rdx; pushf; pop %%rsi"
                     : "=a"(rax), "=c"(rcx), "=d"(r11), "=S"(flags), [after] "=m"(after)
                     : [before] "m"(before)
                     : "r11", "xmm5", "cc", "memory");
    CHECK(rax == wanted[0] && rcx == wanted[1] && r11 == wanted[2]);
    CHECK((flags & (ARITHMETIC_FLAGS | DF)) == (CF | SF | OF));
    CHECK(memcmp(after, wanted, sizeof after) == 0);
    CHECK(__builtin_ia32_stmxcsr() == ROUND_UP && is_blocked(SIGUSR1));
    SAY("ymm5 %016lx", digest(after, sizeof after));
    return 0;
}
