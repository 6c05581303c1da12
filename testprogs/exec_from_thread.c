/* A thread calls exec while others spin, sleep and join, and takes over the process id. */
#include "support.h"

static int generation;

static void *replace_process(void *name)
{
    char next[16], pid[16];
    sprintf(next, "%d", generation + 1);
    sprintf(pid, "%d", getpid());
    CHECK(gettid() != getpid());
    usleep(1000);
    SAY("generation %d leaves from thread %d", generation, gettid());
    execl("/proc/thread-self/exe", name, next, pid, NULL);
    err(1, "exec");
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        generation = atoi(argv[1]);
        CHECK(getpid() == atoi(argv[2]) && gettid() == getpid());
    }
    if (generation == 3)
        return 0;
    start_thread(spin_forever, NULL);
    start_thread(sleep_forever, NULL);
    pthread_t replacer = start_thread(replace_process, argv[0]);
    /* The exec finds the main thread blocked, then running, then gone. */
    if (generation == 0)
        join_thread(replacer);
    if (generation == 1)
        spin_forever(NULL);
    pthread_exit(NULL);
}
