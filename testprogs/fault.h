/* Runs code with every register chosen, and captures the state at the fault that ends it. */
#pragma once
#include "support.h"

/* In ucontext order, the general registers come first and end with rsp. */
static greg_t planned[REG_RIP + 1] __attribute__((used));
static struct { siginfo_t info; gregset_t regs; } fault;
static sigjmp_buf after_fault;

/* Enters with CF set and the other arithmetic flags clear. */
void enter_planned(void);
ASSEMBLY("enter_planned: push $0x203; popf\n"
         ".set slot, 0\n"
         ".irp r,r8,r9,r10,r11,r12,r13,r14,r15,rdi,rsi,rbp,rbx,rdx,rax,rcx,rsp\n"
         "  mov planned+slot(%rip), %\\r\n"
         "  .set slot, slot + 8\n"
         ".endr\n"
         "jmp *planned+slot(%rip)");

static void capture_fault(int number, siginfo_t *info, void *context)
{
    fault.info = *info;
    memcpy(fault.regs, REGISTERS(context), sizeof fault.regs);
    siglongjmp(after_fault, 1);
}

/* Fills `planned` with random values and a usable stack. */
static void plan_registers(void)
{
    static char *stack;
    if (!stack) {
        const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
        stack = map_pages(2, RW);
        use_alternate_stack(0);
        for (int i = 0; i < COUNT(numbers); i++)
            handle(numbers[i], capture_fault, SA_ONSTACK);
    }
    for (int i = 0; i < REG_RSP; i++)
        planned[i] = entropy();
    planned[REG_RSP] = (greg_t)stack + PAGE;
}

static void run_until_fault(const void *code)
{
    planned[REG_RIP] = (greg_t)code;
    if (sigsetjmp(after_fault, 1) == 0)
        enter_planned();
    SAY("signal %d code %d address %p registers %016lx", fault.info.si_signo, fault.info.si_code,
        fault.info.si_addr, digest(fault.regs, sizeof planned));
}

static inline bool fault_was(int number, int code, const void *address, const void *rip)
{
    return fault.info.si_signo == number && fault.info.si_code == code &&
           fault.info.si_addr == address && fault.regs[REG_RIP] == (greg_t)rip;
}

static inline bool registers_are_as_planned(void)
{
    return memcmp(fault.regs, planned, REG_RIP * sizeof *planned) == 0 &&
           (fault.regs[REG_EFL] & ARITHMETIC_FLAGS) == CF;
}
