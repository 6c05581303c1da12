/* Each kind of fault reports its exact signal, code, address and rip. */
#include "fault.h"

extern const char divide[], illegal[], undecodable[], breakpoint[], privileged[], misaligned[],
    load[], store[], unmask_and_divide[], divide_floats[];
ASSEMBLY("divide: div %rcx\n"
         "illegal: ud2\n"
         "undecodable: .byte 0x06\n"
         "breakpoint: int3\n"
         "privileged: hlt\n"
         "misaligned: movaps 1(%rsp), %xmm0\n"
         "load: mov (%rdi), %rax\n"
         "store: mov %rax, (%rdi)\n"
         "unmask_and_divide: movl $0x1d80, (%rsp); ldmxcsr (%rsp)\n"
         "    cvtsi2sd %rax, %xmm0; xorpd %xmm1, %xmm1\n"
         "divide_floats: divsd %xmm1, %xmm0; ud2");

static void run(const void *code, const void *rdi)
{
    plan_registers();
    planned[REG_RCX] = 0;
    planned[REG_RDI] = (greg_t)rdi;
    run_until_fault(code);
    CHECK(registers_are_as_planned());
}

int main(void)
{
    int file = scratch_file();
    CHECK(write(file, "x", 1) == 1);
    char *past_end = (char *)mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, file, 0) + PAGE;
    char *data = map_pages(1, RW), *edge = map_pages(2, RWX) + PAGE, *unmapped = (char *)0x1230;
    emit_constant(data, 1);
    edge[-3] = 0x90;
    emit_constant(edge - 2, 1);
    CHECK(mprotect(edge, PAGE, PROT_NONE) == 0);

    run(divide, NULL);
    CHECK(fault_was(SIGFPE, FPE_INTDIV, divide, divide));
    run(unmask_and_divide, NULL);
    CHECK(fault_was(SIGFPE, FPE_FLTDIV, divide_floats, divide_floats));
    run(illegal, NULL);
    CHECK(fault_was(SIGILL, ILL_ILLOPN, illegal, illegal));
    run(undecodable, NULL);
    CHECK(fault_was(SIGILL, ILL_ILLOPN, undecodable, undecodable));
    run(breakpoint, NULL);
    CHECK(fault_was(SIGTRAP, SI_KERNEL, NULL, breakpoint + 1));
    run(privileged, NULL);
    CHECK(fault_was(SIGSEGV, SI_KERNEL, NULL, privileged));
    run(misaligned, NULL);
    CHECK(fault_was(SIGSEGV, SI_KERNEL, NULL, misaligned));
    run(load, (void *)(1ul << 63));
    CHECK(fault_was(SIGSEGV, SI_KERNEL, NULL, load));
    run(load, past_end + 8);
    CHECK(fault_was(SIGBUS, BUS_ADRERR, past_end + 8, load));
    run(store, load);
    CHECK(fault_was(SIGSEGV, SEGV_ACCERR, load, store));
    CHECK(fault.regs[REG_TRAPNO] == 14 && (fault.regs[REG_ERR] & 2));
    run(unmapped, NULL);
    CHECK(fault_was(SIGSEGV, SEGV_MAPERR, unmapped, unmapped));
    run(NULL, NULL);
    CHECK(fault_was(SIGSEGV, SEGV_MAPERR, NULL, NULL));
    run(data, NULL);
    CHECK(fault_was(SIGSEGV, SEGV_ACCERR, data, data));
    /* A nop runs; the next instruction straddles into a page that cannot be fetched. */
    run(edge - 3, NULL);
    CHECK(fault_was(SIGSEGV, SEGV_ACCERR, edge, edge - 2));
    return 0;
}
