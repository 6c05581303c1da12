/* A rep instruction that faults part of the way shows its progress in rcx, rsi and rdi, and a
 * handler can let it finish. */
#include "fault.h"

extern const char copy[], fill[];
ASSEMBLY("copy: rep movsb; ud2\n"
         "fill: rep stosb; ud2");

static char *wall;

static void open_wall(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_addr >= (void *)wall && mprotect(wall, PAGE, RW) == 0);
}

static void run(const char *code, bool resume)
{
    static char source[4 * PAGE];
    long room = 1 + entropy() % (2 * PAGE), count = room + 100;
    CHECK(mprotect(wall, PAGE, PROT_NONE) == 0);
    memset(wall - room, 0, room);
    plan_registers();
    handle(SIGSEGV, resume ? open_wall : capture_fault, SA_ONSTACK);
    planned[REG_RAX] = 'x';
    planned[REG_RSI] = (greg_t)memset(source, 'x', sizeof source);
    planned[REG_RDI] = (greg_t)wall - room;
    planned[REG_RCX] = count;
    run_until_fault(code);

    /* Fast-string microcode may report less progress than it could have made. */
    long done = count - fault.regs[REG_RCX];
    if (resume)
        CHECK(fault_was(SIGILL, ILL_ILLOPN, code + 2, code + 2) && done == count);
    else
        CHECK(fault_was(SIGSEGV, SEGV_ACCERR, wall, code) && done >= 0 && done <= room);
    planned[REG_RCX] -= done;
    planned[REG_RDI] += done;
    planned[REG_RSI] += code == copy ? done : 0;
    CHECK(registers_are_as_planned() && all_bytes_are(wall - room, done, 'x'));
}

int main(void)
{
    wall = map_pages(3, RW) + 2 * PAGE;
    for (int round = 0; round < 8; round++)
        run(round % 2 ? copy : fill, round & 2);
    return 0;
}
