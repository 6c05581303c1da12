/* Parent and child, through a file: a service creates its pid file and then fills it, and its
 * launcher takes the file's existence to mean that it is complete. Fails with exit status 1. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define PID_FILE "service.pid"

static void write_pid(const char *path)
{
    char text[16];
    int length = snprintf(text, sizeof text, "%d\n", getpid());
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    CHECK(fd >= 0 && write(fd, text, length) == length && close(fd) == 0);
}

static void run_service(void)
{
    work(1, 400);
#ifdef FIXED
    write_pid(PID_FILE ".new");
    CHECK(rename(PID_FILE ".new", PID_FILE) == 0);
#else
    write_pid(PID_FILE);
#endif
    work(2, 1000);
    _exit(0);
}

/* Returns -1 if the service has not started yet. */
static pid_t read_pid(void)
{
    char text[16] = "";
    int fd = open(PID_FILE, O_RDONLY);
    if (fd < 0)
        return -1;
    CHECK(read(fd, text, sizeof text - 1) >= 0 && close(fd) == 0);
    return atoi(text);
}

int main(void)
{
    char folder[] = "/tmp/service-XXXXXX";
    CHECK(mkdtemp(folder) != NULL && chdir(folder) == 0);
    pid_t service = fork();
    CHECK(service >= 0);
    if (service == 0)
        run_service();

    work(3, 5000);
    pid_t announced = read_pid();
    int status;
    CHECK(waitpid(service, &status, 0) == service && status == 0);
    if (announced < 0)
        announced = read_pid();
    CHECK(unlink(PID_FILE) == 0 && rmdir(folder) == 0);
    CHECK(announced == service);
    return 0;
}
