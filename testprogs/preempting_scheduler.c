/* A timer handler switches between user-level tasks by exchanging whole saved contexts. */
#include "support.h"

enum { TASKS = 3, SWITCHES = 30 };

static gregset_t saved[TASKS];
static volatile struct { long laps; } progress[TASKS];
static volatile int switches, current;

/* Counts in rax and in (rdi), and traps if the two ever disagree. */
void count_twice(void);
ASSEMBLY("count_twice: inc %rax; incq (%rdi); cmp (%rdi), %rax; je count_twice; ud2");

static void on_alarm(int number, siginfo_t *info, void *context)
{
    if (switches >= SWITCHES && current == 0)
        return;
    memcpy(saved[current], REGISTERS(context), sizeof *saved);
    current = (current + 1) % TASKS;
    if (++switches < TASKS) {
        REGISTERS(context)[REG_RIP] = (greg_t)count_twice;
        REGISTERS(context)[REG_RSP] = (greg_t)map_pages(16, RW) + 16 * PAGE;
        REGISTERS(context)[REG_RDI] = (greg_t)&progress[current];
        REGISTERS(context)[REG_RAX] = 0;
    } else {
        memcpy(REGISTERS(context), saved[current], sizeof *saved);
    }
}

int main(void)
{
    handle(SIGALRM, on_alarm, 0);
    alarm_every(1000);
    while (switches < SWITCHES)
        progress[0].laps++;
    alarm_every(0);
    SAY("laps %ld %ld %ld", progress[0].laps, progress[1].laps, progress[2].laps);
    return 0;
}
