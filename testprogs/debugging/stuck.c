/* Ways for a run to go wrong that leave no crash: the first argument names one. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int started, is_done;

static void *spin(void *unused) {
    __sync_fetch_and_add(&started, 1);
    while (!is_done) {} /* SPINS */
    return unused;
}

static void *poll_flag(void *unused) {
    __sync_fetch_and_add(&started, 1);
    while (!is_done) usleep(1000); /* POLLS */
    return unused;
}

static void give_up(int signal) { _exit(signal); }

int main(int count, char **words) {
    const char *how = count > 1 ? words[1] : "";
    if (!strcmp(how, "exit")) exit(3); /* EXITS */
    if (!strcmp(how, "handle")) signal(SIGTERM, give_up);
    if (!strcmp(how, "threads")) {
        pthread_t thread;
        pthread_create(&thread, NULL, spin, NULL);
        pthread_create(&thread, NULL, poll_flag, NULL);
        while (started < 2) usleep(1000);
    }
    int ends[2];
    char byte;
    if (pipe(ends)) return 1;
    puts("stuck");
    fflush(stdout);
    return read(ends[0], &byte, 1); /* WAITS */
}
