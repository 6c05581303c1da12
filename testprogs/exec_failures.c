/* A failed exec leaves threads, handlers and descriptors as they were. Then fexecve runs a copy
 * of this program that exists only in memory. */
#include "support.h"
#include <sys/sendfile.h>

static void *echo_after_failures(void *channel)
{
    char byte;
    CHECK(read(*(int *)channel, &byte, 1) == 1);
    return (void *)(long)byte;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        CHECK(strcmp(getenv("ONLY"), "this") == 0 && environ[1] == NULL);
        SAY("running from memory at %p as %d", (void *)main, getpid());
        return 0;
    }
    int channel[2], image = memfd_create("image", MFD_CLOEXEC), junk = memfd_create("junk", 0);
    CHECK(pipe2(channel, O_CLOEXEC) == 0 && image >= 0 && write(junk, "junk", 4) == 4);
    handle(SIGUSR1, do_nothing, 0);
    pthread_t thread = start_thread(echo_after_failures, channel);
    char *huge = memset(map_pages(65, RW), 'x', 64 * PAGE);
    CHECK_FAILS(execv("/proc/self/absent", argv), ENOENT);
    CHECK_FAILS(execv("/", argv), EACCES);
    CHECK_FAILS(execl("/proc/self/exe", huge, NULL), E2BIG);
    CHECK_FAILS(syscall(SYS_execve, "/proc/self/exe", 8, environ), EFAULT);
    CHECK_FAILS(fexecve(junk, argv, environ), ENOEXEC);
    CHECK(raise(SIGUSR1) == 0 && !is_blocked(SIGTERM));
    CHECK(write(channel[1], "!", 1) == 1 && join_thread(thread) == (void *)'!');

    int self = open("/proc/self/exe", O_RDONLY);
    while (sendfile(image, self, NULL, 1 << 20) > 0) {}
    fexecve(image, (char *[]){"copy", "again", NULL}, (char *[]){"ONLY=this", NULL});
    err(1, "fexecve");
}
