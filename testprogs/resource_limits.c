/* Tight limits bind the program, and leave it able to start threads, fork and exec. */
#include "support.h"
#include <sys/prctl.h>

enum { ADDRESS_SPACE = 256 << 20, DESCRIPTORS = 16 };

static void *allocate_within_limit(void *unused)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == ADDRESS_SPACE);
    CHECK_FAILS(mmap(NULL, ADDRESS_SPACE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
    SAY("%d mapped %p", gettid(), map_pages(1000, RW));
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        allocate_within_limit(NULL);
        while (dup(0) >= 0) {}
        CHECK(errno == EMFILE);
    } else {
        CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){ADDRESS_SPACE, ADDRESS_SPACE}) == 0);
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) == 0);
        CHECK(prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_GET_DUMPABLE) == 0);
    }
    join_thread(start_thread(allocate_within_limit, NULL));
    pid_t child = checked_fork();
    if (child == 0) {
        allocate_within_limit(NULL);
        if (argc == 1)
            CHECK(execl("/proc/self/exe", argv[0], "again", NULL) == 0);
        _exit(0);
    }
    CHECK(reap(child) == 0);
    return 0;
}
