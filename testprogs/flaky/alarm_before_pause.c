/* Signal race: a frame limiter tests its flag and then calls pause, so the one alarm can arrive
 * in between. Fails by hanging. */
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "work.h"

enum { FRAMES = 3, FRAME_MICROSECONDS = 3000 };

static volatile sig_atomic_t frame_over;

static void on_alarm(int number)
{
    (void)number;
    frame_over = 1;
}

static void wait_for_end_of_frame(void)
{
#ifdef FIXED
    sigset_t alarm_only, before;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm_only, &before);
    while (!frame_over)
        sigsuspend(&before);
    sigprocmask(SIG_SETMASK, &before, NULL);
#else
    while (!frame_over)
        pause();
#endif
}

int main(void)
{
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL) == 0);
    for (int frame = 0; frame < FRAMES; frame++) {
        struct itimerval once = {.it_value.tv_usec = FRAME_MICROSECONDS};
        frame_over = 0;
        CHECK(setitimer(ITIMER_REAL, &once, NULL) == 0);
        work(frame, 700);
        wait_for_end_of_frame();
    }
    return 0;
}
