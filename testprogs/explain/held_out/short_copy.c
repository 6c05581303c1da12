#include <assert.h>
#include <stdlib.h>
#include <string.h>

static int *duplicate(const int *values, size_t count) {
    int *copy = calloc(count, sizeof *copy);
    memcpy(copy, values, count); /* FAULT */
    return copy;
}

int main(int argc, char **argv) {
    int values[16];
    for (int i = 0; i < 16; i++)
        values[i] = i + argc;
    int *copy = duplicate(values, 16);
    long sum = 0;
    for (int i = 0; i < 16; i++)
        sum += copy[i];
    assert(sum == 136);
    return 0;
}
