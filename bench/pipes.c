/* Two processes bounce a byte over a pair of pipes: the price of a call that blocks. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TRIPS = 30000 };

int main(void)
{
    int there[2], back[2];
    unsigned char ball = 0;
    if (pipe(there) || pipe(back))
        return 1;
    pid_t child = fork();
    if (child < 0)
        return 1;
    if (child == 0) {
        close(there[1]);
        while (read(there[0], &ball, 1) == 1) {
            ball++;
            if (write(back[1], &ball, 1) != 1)
                _exit(1);
        }
        _exit(0);
    }
    close(back[1]);
    long total = 0;
    for (int trip = 0; trip < TRIPS; trip++) {
        if (write(there[1], &ball, 1) != 1 || read(back[0], &ball, 1) != 1)
            return 1;
        total += ball;
    }
    close(there[1]);
    printf("%ld\n", total);
    int status;
    return wait(&status) != child || status != 0;
}
