// Stops at the bottom of the kind of stack that its argument names.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))

volatile int sink;
void (*volatile wild)(void);

KEEP void trap(int number)
{
    __asm__ volatile("int3");
    sink = number;
}

KEEP void handler(int number)
{
    trap(number);
    _Exit(0);
}

KEEP int compare(const void *a, const void *b)
{
    trap(0);
    return sink;
}

KEEP void leaf(char kind)
{
    int numbers[2] = {2, 1};
    if (kind == 'r')
        raise(SIGUSR1);
    else if (kind == 'f' || kind == 'a')
        __asm__ volatile("mov $0x1234, %%r11; movq %%r11, %%xmm3; ud2" ::: "r11", "xmm3");
    else if (kind == 'n')
        wild();
    else if (kind == 'q')
        qsort(numbers, 2, sizeof(int), compare);
    else
        trap(0);
    sink++;
}

KEEP void *middle(void *kind)
{
    volatile char sized[strlen(kind) + sink];
    sized[0] = *(char *)kind;
    leaf(sized[0]);
    sink++;
    return 0;
}

int main(int argc, char **argv)
{
    // Above the frames that it interrupts, so that unwinding has to go down.
    char alternate[1 << 16];
    char kind = argv[1][0];
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, 0);
    struct sigaction action = {.sa_handler = handler, .sa_flags = kind == 'a' ? SA_ONSTACK : 0};
    sigaction(SIGUSR1, &action, 0);
    sigaction(SIGILL, &action, 0);
    sigaction(SIGSEGV, &action, 0);
    middle(argv[1]);
    return sink;
}
