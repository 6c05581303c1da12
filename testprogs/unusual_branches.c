/* Control flow that compilers seldom emit. */
#include "support.h"

long count_with_loop(long n), stop_loope(long n), stop_loopne(long n), low_half_is_zero(long n),
    callee_pops(long n), own_address(void), replace_return(long n), jump_by_return(long n),
    into_instruction(long n), call_through_stack(long n), prefixed(long n), nested_frame(long n);
extern const char after_call[];
ASSEMBLY("count_with_loop: mov %rdi, %rcx; xor %eax, %eax; jrcxz 2f\n"
         "1: add $2, %rax; loop 1b\n"
         "2: ret\n"
         "stop_loope: mov %rdi, %rcx\n"
         "1: test $15, %cl; setz %al; test %al, %al; loope 1b; mov %rcx, %rax; ret\n"
         "stop_loopne: mov %rdi, %rcx\n"
         "1: cmp $5, %rcx; loopne 1b; mov %rcx, %rax; ret\n"
         "low_half_is_zero: mov %rdi, %rcx; mov $1, %eax; jecxz 1f; dec %eax\n"
         "1: ret\n"
         "callee_pops: push %rdi; push %rdi; call 1f; ret\n"
         "1: mov 8(%rsp), %rax; add 16(%rsp), %rax; ret $16\n"
         "own_address: call after_call\n"
         "after_call: pop %rax; ret\n"
         "replace_return: call 1f; ud2; mov %rdi, %rax; ret\n"
         "1: addq $2, (%rsp); ret\n"
         "jump_by_return: lea 1f(%rip), %rax; push %rax; ret\n"
         "1: mov %rdi, %rax; ret\n"
         /* The immediate of this mov is `mov %rdi, %rax; ret`. */
         "into_instruction: mov $0xc3f88948, %eax; jmp into_instruction + 1\n"
         "call_through_stack: lea jump_by_return(%rip), %rax; push %rax\n"
         "   call *(%rsp); pop %rcx; ret\n"
         "prefixed: endbr64; lea 1f(%rip), %rax; notrack jmp *%rax\n"
         "1: bnd call jump_by_return; rep ret\n"
         "nested_frame: enter $32, $0; mov %rdi, -8(%rbp); mov 24(%rsp), %rax; leave; ret");

int main(void)
{
    long n = 100 + entropy() % 100000;
    for (int round = 0; round < 100; round++, n++) {
        CHECK(count_with_loop(n) == 2 * n && count_with_loop(0) == 0);
        CHECK(stop_loope(n) == (n & ~15) - 1 && stop_loopne(n) == 4);
        CHECK(low_half_is_zero(n << 32) && !low_half_is_zero(n));
        CHECK(callee_pops(n) == 2 * n && own_address() == (long)after_call);
        CHECK(replace_return(n) == n && jump_by_return(n) == n && into_instruction(n) == n);
        CHECK(call_through_stack(n) == n && prefixed(n) == n && nested_frame(n) == n);
    }
    SAY("n %ld at %p", n, after_call);
    return 0;
}
