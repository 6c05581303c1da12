/* Signal race: a progress handler appends to the log, and can interrupt an append that has chosen
 * its slot but not yet claimed it. One entry then overwrites the other. Fails with exit status 1. */
#include <signal.h>
#include <sys/time.h>

#include "work.h"

enum { FILES = 9, REPORTS = 3, COPIED = 1, PROGRESS };

static volatile struct { int kind, value; } entries[FILES + REPORTS];
static volatile sig_atomic_t used, copied, reports;
static sigset_t alarm_only;

__attribute__((noinline)) static void append(int kind, int value)
{
    int slot = used;
    entries[slot].kind = kind;
    entries[slot].value = value;
    used = slot + 1;
}

static void report_progress(int number)
{
    (void)number;
    if (reports < REPORTS) {
        reports++;
        append(PROGRESS, copied);
    }
}

static void log_copied(int file)
{
#ifdef FIXED
    sigprocmask(SIG_BLOCK, &alarm_only, NULL);
    append(COPIED, file);
    sigprocmask(SIG_UNBLOCK, &alarm_only, NULL);
#else
    append(COPIED, file);
#endif
}

int main(void)
{
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = report_progress}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1900}, {0, 1900}}, NULL) == 0);
    for (int file = 0; file < FILES; file++) {
        work(file, 720);
        log_copied(file);
        copied++;
    }
    sigprocmask(SIG_BLOCK, &alarm_only, NULL);
    CHECK(used == FILES + reports);
    return 0;
}
