/* meter FILE PROGRAM [ARGS]: writes the program's wall time and its peak size in KiB to FILE.
 * Linux carries a process's peak size across exec, so a program started by a script would never
 * seem smaller than Python. Timing here also keeps Python's start of a child out of the figure. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    double start = now();
    if (fork() == 0) {
        execv(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (wait4(-1, &status, 0, &usage) < 0)
        return 1;
    double seconds = now() - start;
    FILE *reading = fopen(argv[1], "w");
    if (!reading)
        return 1;
    fprintf(reading, "%.9f %ld\n", seconds, usage.ru_maxrss);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
