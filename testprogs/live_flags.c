/* Every combination of flags survives calls, returns, jumps and system calls, and reads back
 * through pushf and lahf. */
#include "support.h"

uint64_t carry_through_branches(uint64_t flags), through_sahf(uint64_t flags);
const char *rcx_after_syscall(void);
extern const char after_syscall[];
ASSEMBLY("1: ret\n"
         "2: lea 3f(%rip), %rax; jmp *%rax\n"
         "carry_through_branches: push %rdi; popf\n"
         "   call 1b; lea 1b(%rip), %rax; call *%rax; jmp 2b\n"
         "3: mov $110, %eax; syscall; mov $3, %ecx\n"
         "4: loop 4b\n"
         "   pushf; pop %rax; cld; ret\n"
         "through_sahf: mov %edi, %eax; mov %al, %ah; sahf; call 1b; lahf; movzbl %ah, %eax; ret\n"
         "rcx_after_syscall: mov $110, %eax; syscall\n"
         "after_syscall: mov %rcx, %rax; ret");

int main(void)
{
    enum { ALWAYS_SET = 0x202, ID = 1 << 21, SETTABLE = ARITHMETIC_FLAGS | DF | ID };
    uint64_t state = entropy();
    for (int i = 0; i < 5000; i++) {
        state = state * 6364136223846793005u + 1;
        uint64_t flags = (state >> 32 & SETTABLE) | ALWAYS_SET;
        CHECK(carry_through_branches(flags) == flags && through_sahf(flags) == (flags & 0xff));
    }
    CHECK(rcx_after_syscall() == after_syscall);
    /* The flags that imul leaves undefined are still something that the program can print. */
    uint64_t undefined;
    __asm__ volatile("imul %1, %1; pushf; pop %0" : "=r"(undefined), "+r"(state) : : "cc");
    SAY("state %016lx flags %lx", state, undefined);
    return 0;
}
