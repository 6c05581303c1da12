/* Returns a bad status from main, in the way that its argument names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void say_goodbye(void)
{
    puts("goodbye");
}

__attribute__((noipa)) static int count(const char *text)
{
    return strlen(text) + sizeof "##[error]"; /* COUNTS */
}

int main(int argc, char **argv)
{
    atexit(say_goodbye);
    if (argc < 2)
        return 0;
    int status = count(argv[1]);
    if (strcmp(argv[1], "early") == 0) {
        puts("leaving early");
        return 3; /* EARLY */
    }
    puts("leaving late");
    return status; /* LATE */
}
