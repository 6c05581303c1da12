/* The 128 bytes below rsp, and the flags, survive branches, system calls, cpuid and signals. */
#include "support.h"

/* Returns how many of the 16 words and flags still hold what they were given. */
long keep_red_zone(uint64_t pattern, volatile int *done);
ASSEMBLY("keep_red_zone: mov %rbx, %r10\n"
         "   mov $-16, %rcx\n"
         "1: mov %rdi, (%rsp,%rcx,8); inc %rcx; jnz 1b\n"
         "2: stc; mov $39, %eax; syscall; mov $0, %eax; cpuid; rdtsc\n"
         "   mov $20000, %ecx; lea 4f(%rip), %rdx\n"
         "3: jmp *%rdx\n"
         "4: loop 3b\n"
         "   mov (%rsi), %ecx; jrcxz 2b\n"
         "   setc %al; movzbl %al, %eax; mov $-16, %rcx\n"
         "5: cmp %rdi, (%rsp,%rcx,8); jne 6f; inc %eax\n"
         "6: inc %rcx; jnz 5b\n"
         "   mov %r10, %rbx; ret");

static volatile int done, signals;

static void on_alarm(int number, siginfo_t *info, void *context)
{
    done = ++signals >= 30;
}

int main(void)
{
    uint64_t pattern = entropy();
    handle(SIGALRM, on_alarm, SA_RESTART);
    alarm_every(700);
    CHECK(keep_red_zone(pattern, &done) == 17);
    SAY("kept %016lx", pattern);
    return 0;
}
