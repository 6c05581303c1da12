#include <stdio.h>
#include <stdlib.h>

enum level { QUIET, NORMAL, LOUD };

static int volume_of(enum level level) {
    int volume = 0;
    switch (level) {
    case QUIET:
        volume = 10;
        break;
    case NORMAL:
        volume = 50;
    case LOUD:
        volume += 90; /* FAULT */
        break;
    }
    return volume;
}

int main(int argc, char **argv) {
    int volume = volume_of(argc);
    if (volume > 100) {
        fprintf(stderr, "volume %d is out of range\n", volume);
        return 3;
    }
    return 0;
}
