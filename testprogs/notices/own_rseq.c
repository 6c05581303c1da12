/* Starts a thread and a process. With an argument, it then registers an rseq area of its own. */
#include "../support.h"

static __thread uint32_t area[8] __attribute__((aligned(32)));

static void *nothing(void *unused) { return unused; }

int main(int count, char **arguments)
{
    join_thread(start_thread(nothing, NULL));
    pid_t child = checked_fork();
    if (child != 0)
        return reap(child) != 0;
    /* The signature is the C library's too. */
    if (count > 1)
        SAY("rseq gave %ld", syscall(SYS_rseq, area, sizeof area, 0, 0x53053053));
    return 0;
}
