/* A child is stopped in the midst of writing, and its parent writes meanwhile, as a shell does. A
 * replay keeps the order of their lines. */
#include "support.h"

enum { STOPS = 40, LINES_EACH = 5 };

/* Each byte from the parent allows a few lines, which bounds the output. */
static void write_lines(int permits)
{
    char permit;
    for (int line = 0; read(permits, &permit, 1) == 1;)
        for (int i = 0; i < LINES_EACH * permit; i++)
            SAY("child %d", line++);
    _exit(0);
}

static void interrupt_a_writer(bool has_threads)
{
    int permits[2], status;
    CHECK(pipe(permits) == 0);
    pid_t child = checked_fork();
    if (child == 0) {
        close(permits[1]);
        if (has_threads)
            start_thread(sleep_forever, NULL);
        write_lines(permits[0]);
    }
    for (int stop = 0; stop < STOPS; stop++) {
        CHECK(write(permits[1], &(char){40}, 1) == 1);
        usleep(entropy() % 200);
        CHECK(kill(child, SIGSTOP) == 0);
        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        SAY("stopped %d", child);
        CHECK(kill(child, SIGCONT) == 0);
    }
    CHECK(close(permits[0]) == 0 && close(permits[1]) == 0 && reap(child) == 0);
}

int main(void)
{
    interrupt_a_writer(false);
    interrupt_a_writer(true);
    return 0;
}
