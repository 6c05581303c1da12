/* Double free: an error path frees a buffer that its caller still owns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) static int parse_line(char *line)
{
    char *equals = strchr(line, '=');
    if (equals == NULL) {
        free(line); /* FAULT */
        return -1;
    }
    return atoi(equals + 1);
}

int main(void)
{
    static const char *const input[] = {"a=1", "b=2", "comment", "c=3"};
    int total = 0;
    for (int i = 0; i < 4; i++) {
        char *line = strdup(input[i]);
        int value = parse_line(line);
        total += value > 0 ? value : 0;
        free(line);
    }
    printf("%d\n", total);
    return 0;
}
