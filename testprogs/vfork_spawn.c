/* vfork shares memory with a suspended parent; posix_spawn starts children that write to a pipe
 * and reports a failed exec. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { CHILDREN = 3 };

static volatile pid_t written_by_child;

static void try_vfork(void)
{
    int status;
    pid_t child = vfork();
    if (child == 0) {
        written_by_child = getpid();
        _exit(7);
    }
    CHECK(child > 0 && written_by_child == child);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        printf("child %s pid %d stack %p\n", argv[1], getpid(), (void *)&argc);
        return 0;
    }
    try_vfork();

    int channel[2], status, lines = 0;
    pid_t child;
    posix_spawn_file_actions_t actions;
    CHECK(pipe2(channel, O_CLOEXEC) == 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel[1], STDOUT_FILENO);
    CHECK(posix_spawn(&child, "/dev/null/absent", NULL, NULL, argv, environ) != 0);
    for (int i = 0; i < CHILDREN; i++) {
        char name[] = {'a' + i, 0}, *args[] = {argv[0], name, NULL};
        CHECK(posix_spawn(&child, "/proc/self/exe", &actions, NULL, args, environ) == 0);
    }
    close(channel[1]);
    for (char byte; read(channel[0], &byte, 1) == 1; putchar(byte))
        lines += byte == '\n';
    for (int i = 0; i < CHILDREN; i++)
        CHECK(wait(&status) > 0 && status == 0);
    CHECK(lines == CHILDREN);
    return 0;
}
