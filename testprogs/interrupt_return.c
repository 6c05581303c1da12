/* `iretq` loads rip, rsp and the flags at once, as .NET does to resume after an exception. */
#include "fault.h"

enum { LAPS = 3000 };

/* The frame is on the planned stack. */
extern char resume[], resumed[];
ASSEMBLY("resumed: ud2\n"
         "resume: iretq");

/* Goes backwards by `iretq` that many times. */
long count_laps(long laps);
ASSEMBLY("count_laps: xor %eax, %eax\n"
         "1: cmp %rdi, %rax; je 2f; inc %rax\n"
         "mov %rsp, %rcx; lea 1b(%rip), %r11\n"
         "push $0x2b; push %rcx; push $0x202; push $0x33; push %r11; iretq\n"
         "2: ret");

static void *run_laps(void *unused)
{
    CHECK(count_laps(LAPS) == LAPS);
    return NULL;
}

int main(void)
{
    for (int round = 0; round < 32; round++) {
        plan_registers();
        greg_t *frame = (greg_t *)planned[REG_RSP], stack = (greg_t)(frame - 8);
        greg_t flags = entropy() & (ARITHMETIC_FLAGS | DF);
        memcpy(frame, (greg_t[]){(greg_t)resumed, 0x33, flags | 0x202, stack, 0x2b}, 40);
        run_until_fault(resume);
        CHECK(fault_was(SIGILL, ILL_ILLOPN, resumed, resumed) && fault.regs[REG_RSP] == stack);
        CHECK((fault.regs[REG_EFL] & (ARITHMETIC_FLAGS | DF)) == flags);
        CHECK(memcmp(fault.regs, planned, REG_RSP * sizeof *planned) == 0);
    }

    char *pages = map_pages(2, RW);
    CHECK(mprotect(pages + PAGE, PAGE, PROT_NONE) == 0);
    memcpy(pages + PAGE - 32, (greg_t[]){(greg_t)resumed, 0x33, 0x202, (greg_t)pages}, 32);
    planned[REG_RSP] = (greg_t)pages + PAGE - 32;
    run_until_fault(resume);
    CHECK(fault_was(SIGSEGV, SEGV_ACCERR, pages + PAGE, resume) && registers_are_as_planned());

    pthread_t other = start_thread(run_laps, NULL);
    run_laps(NULL);
    join_thread(other);
    return 0;
}
