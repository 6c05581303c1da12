/* A child keeps the writing end of its own input open, so it never sees the end. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_bytes(int input)
{
    char buffer[64];
    long total = 0, length;
    while ((length = read(input, buffer, sizeof buffer)) > 0) /* FAULT */
        total += length;
    printf("%ld\n", total);
    return 0;
}

int main(void)
{
    int ends[2], status;
    if (pipe(ends) != 0)
        return 1;
    pid_t child = fork();
    if (child == 0)
        return count_bytes(ends[0]);
    if (write(ends[1], "some text", 9) != 9)
        return 1;
    close(ends[1]);
    waitpid(child, &status, 0);
    return status;
}
