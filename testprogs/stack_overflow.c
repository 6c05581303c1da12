/* Stacks overflow in the main thread and in another. A handler on an alternate stack recovers;
 * without one, the kernel cannot build a frame and kills the process. */
/* expect: signal 11 */
#include "support.h"

static sigjmp_buf recovery;
static volatile long depth, never = -1;
static void *volatile fault_address;

__attribute__((noinline)) static int descend(void)
{
    volatile char frame[200];
    frame[0] = depth++;
    return depth == never ? 0 : descend() + frame[0];
}

static void on_overflow(int number, siginfo_t *info, void *context)
{
    fault_address = info->si_addr;
    CHECK(labs((long)info->si_addr - REGISTERS(context)[REG_RSP]) < PAGE);
    siglongjmp(recovery, 1);
}

static void *overflow_and_recover(void *unused)
{
    use_alternate_stack(0);
    depth = 0;
    if (sigsetjmp(recovery, 1) == 0)
        descend();
    SAY("depth %ld at %p", depth, fault_address);
    return NULL;
}

int main(void)
{
    CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20}) == 0);
    handle(SIGSEGV, on_overflow, SA_ONSTACK);
    overflow_and_recover(NULL);
    join_thread(start_thread(overflow_and_recover, NULL));
    handle(SIGSEGV, on_overflow, 0);
    return descend();
}
