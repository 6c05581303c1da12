/* The program owns gs, thread by thread, although a recorder may want it too. */
#include "support.h"
#include <asm/prctl.h>

static __thread volatile uint64_t seen_by_handler;

static int answer(void) { return 42; }

static uint64_t first_word(void)
{
    uint64_t word;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(word) : : "memory");
    return word;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    seen_by_handler = first_word();
}

static void *use_gs(void *inherited)
{
    uint64_t block[4] = {entropy(), 1, (uint64_t)answer}, result;
    void *base = &base;
    CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == inherited);
    CHECK(syscall(SYS_arch_prctl, ARCH_GET_FS, &base) == 0 && base == (void *)pthread_self());
    CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, block) == 0);
    if (!inherited)
        join_thread(start_thread(use_gs, block));
    CHECK(first_word() == block[0] && raise(SIGUSR1) == 0 && seen_by_handler == block[0]);
    __asm__ volatile("lock addq $5, %%gs:(,%0,8)" : : "r"(1l) : "memory", "cc");
    __asm__ volatile("call *%%gs:16" : "=a"(result) : : "memory", "cc");
    CHECK(block[1] == 6 && result == 42);
    CHECK_FAILS(syscall(SYS_arch_prctl, ARCH_SET_GS, -1l), EPERM);
    SAY("gs:0 is %016lx", first_word());
    return NULL;
}

int main(void)
{
    handle(SIGUSR1, on_signal, 0);
    use_gs(NULL);
    return 0;
}
