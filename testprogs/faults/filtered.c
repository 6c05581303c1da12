/* Reads seccomp filters of equal length. For each, it prints how a child ends that installs it and
 * then calls `splice`. */
#include "../support.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

enum { LENGTH = 16, REFUSED = 255 };

int main(void)
{
    struct sock_filter filter[LENGTH];
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    while (read(STDIN_FILENO, filter, sizeof filter) == sizeof filter) {
        pid_t child = checked_fork();
        if (child == 0) {
            if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH, filter}))
                _exit(REFUSED);
            _exit(syscall(SYS_splice, -1L, 0L, -1L, 0L, 0x123456789L, 3L) < 0 ? errno : 0);
        }
        int status = reap(child);
        SAY("%d", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
    }
    return 0;
}
