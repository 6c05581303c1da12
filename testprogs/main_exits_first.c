/* The main thread ends first. Another joins it, goes on to map a file and sets the status. */
/* expect: status 9 */
#include "support.h"

static pthread_t main_thread;

static void *survive(void *unused)
{
    CHECK(join_thread(main_thread) == (void *)42);
    int file = scratch_file();
    uint64_t value = entropy();
    CHECK(write(file, &value, sizeof value) == sizeof value);
    const uint64_t *mapped = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(mapped != MAP_FAILED && *mapped == value);
    pid_t child = checked_fork();
    if (child == 0)
        _exit(0);
    CHECK(reap(child) == 0);
    SAY("survivor read %016lx", *mapped);
    exit(9);
}

int main(void)
{
    main_thread = pthread_self();
    start_thread(survive, NULL);
    pthread_exit((void *)42);
}
