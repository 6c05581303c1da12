/* Instructions that a translator expands into several must fault as one, with nothing changed. */
#include "fault.h"

static char guard[PAGE] __attribute__((aligned(PAGE), used));

extern const char direct_call[], register_call[], push_register[], push_flags[], plain_return[],
    popping_return[], pop_flags[], memory_jump[], memory_call[], push_memory[], pop_memory[],
    relative_load[], relative_store[], relative_jump[], relative_call[], relative_exchange[],
    relative_vector[], relative_multiply[];
ASSEMBLY("direct_call: call direct_call\n"
         "register_call: call *%rdi\n"
         "push_register: push %rax\n"
         "push_flags: pushf\n"
         "plain_return: ret\n"
         "popping_return: ret $16\n"
         "pop_flags: popf\n"
         "memory_jump: jmp *(%rdi)\n"
         "memory_call: call *(%rdi)\n"
         "push_memory: push (%rdi)\n"
         "pop_memory: pop (%rdi)\n"
         "relative_load: add guard(%rip), %rax\n"
         "relative_store: movl $7, guard(%rip)\n"
         "relative_jump: jmp *guard(%rip)\n"
         "relative_call: call *guard(%rip)\n"
         "relative_exchange: lock cmpxchg16b guard(%rip)\n"
         "relative_vector: vpaddd guard(%rip), %ymm1, %ymm2\n"
         "relative_multiply: mulx guard(%rip), %rsi, %rdi");

static void expect_fault_at_guard(const char *code, const char *rsp)
{
    plan_registers();
    planned[REG_RDI] = (greg_t)guard;
    if (rsp)
        planned[REG_RSP] = (greg_t)rsp;
    run_until_fault(code);
    CHECK(fault_was(SIGSEGV, SEGV_ACCERR, guard, code) && registers_are_as_planned());
}

int main(void)
{
    const char *pushes[] = {direct_call, register_call, push_register, push_flags};
    const char *pops[] = {plain_return, popping_return, pop_flags};
    const char *operands[] = {memory_jump, memory_call, push_memory, pop_memory, relative_load,
                              relative_store, relative_jump, relative_call, relative_exchange,
                              relative_vector, relative_multiply};
    CHECK(mprotect(guard, PAGE, PROT_NONE) == 0);
    for (int i = 0; i < COUNT(pushes); i++)
        expect_fault_at_guard(pushes[i], guard + 8);
    for (int i = 0; i < COUNT(pops); i++)
        expect_fault_at_guard(pops[i], guard);
    for (int i = 0; i < COUNT(operands); i++)
        expect_fault_at_guard(operands[i], NULL);

    /* When only the target is bad, the call has already happened. */
    plan_registers();
    planned[REG_RDI] = (greg_t)guard;
    run_until_fault(register_call);
    planned[REG_RSP] -= 8;
    CHECK(fault_was(SIGSEGV, SEGV_ACCERR, guard, guard) && registers_are_as_planned());
    CHECK(*(const char **)planned[REG_RSP] == push_register);
    return 0;
}
