/* One thread waits in a system call, while another is born and passes the instruction after it. */
#include "../support.h"
#include <stdatomic.h>

static int ends[2];
static atomic_int is_about_to_wait;

__attribute__((noipa)) static void call_kernel(long number, long first, void *second, long third)
{
    __asm__ volatile("syscall\n.globl returned\nreturned: nop"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
}

static void *wait_for_byte(void *unused)
{
    char byte;
    is_about_to_wait = 1;
    call_kernel(SYS_read, ends[0], &byte, 1);
    return unused;
}

static void release(pthread_t waiter)
{
    CHECK(write(ends[1], "", 1) == 1);
    join_thread(waiter);
}

static void *overtake(void *waiter)
{
    call_kernel(SYS_getpid, 0, NULL, 0);
    release((pthread_t)waiter); /* RELEASE */
    return NULL; /* RELEASED */
}

int main(void)
{
    CHECK(pipe(ends) == 0);
    pthread_t waiter = start_thread(wait_for_byte, NULL);
    while (!is_about_to_wait)
        usleep(1000);
    usleep(50000);
    join_thread(start_thread(overtake, (void *)waiter));
    return 0;
}
