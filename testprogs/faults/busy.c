/* Keeps busy in the way that its first argument names, for as many milliseconds as the second says,
 * and prints lines that differ from run to run. No process minds the death of another. */
#include "../support.h"
#include <spawn.h>

enum { WORKERS = 3, LONG_LINE = 60000 };

static long deadline;
static volatile uint64_t private_word, *word = &private_word;

static bool goes_on(void)
{
    usleep(500);
    return nanoseconds() < deadline;
}

static void *race_and_print(void *unused)
{
    for (int turn = 0; turn < 200; turn++)
        *word = *word * 3 + turn;
    SAY("%lx %lx", *word += entropy(), nanoseconds());
    return NULL;
}

static void *keep_racing(void *unused)
{
    while (goes_on())
        race_and_print(NULL);
    return NULL;
}

static void threads(void)
{
    pthread_t workers[WORKERS];
    for (int index = 0; index < WORKERS; index++)
        workers[index] = start_thread(keep_racing, NULL);
    while (goes_on())
        join_thread(start_thread(race_and_print, NULL));
    for (int index = 0; index < WORKERS; index++)
        join_thread(workers[index]);
}

static void forks(char **once)
{
    for (int round = 0; goes_on(); round++) {
        pid_t child = checked_fork();
        if (child == 0) {
            race_and_print(NULL);
            if (round % 3 == 0)
                execv(once[0], once);
            _exit(0);
        }
        race_and_print(NULL);
        SAY("%d %x", child, reap(child));
    }
}

static void vforks(char **once)
{
    for (int round = 0; goes_on(); round++) {
        pid_t child;
        if (round % 2 == 0) {
            CHECK(posix_spawn(&child, once[0], NULL, NULL, once, environ) == 0);
        } else if ((child = vfork()) == 0) {
            execv(once[0], once);
            _exit(1);
        }
        SAY("%d %x", child, reap(child));
    }
}

static void shared(void)
{
    word = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int index = 1; index < WORKERS; index++)
        if (checked_fork() == 0)
            keep_racing(NULL), _exit(0);
    keep_racing(NULL);
    while (wait(NULL) > 0) {}
}

static void flood(void)
{
    static char line[LONG_LINE];
    pid_t child = checked_fork();
    while (goes_on())
        CHECK(write(STDOUT_FILENO, line, getrandom(line, sizeof line, 0)) > 0);
    if (child != 0)
        reap(child);
}

int main(int argc, char **argv)
{
    char *once[] = {argv[0], "once", "0", NULL};
    CHECK(argc == 3);
    deadline = nanoseconds() + atol(argv[2]) * 1000000;
    race_and_print(NULL);
    if (strcmp(argv[1], "threads") == 0)
        threads();
    else if (strcmp(argv[1], "forks") == 0)
        forks(once);
    else if (strcmp(argv[1], "vforks") == 0)
        vforks(once);
    else if (strcmp(argv[1], "shared") == 0)
        shared();
    else if (strcmp(argv[1], "flood") == 0)
        flood();
    return 0;
}
