/* A child takes a new terminal, reads an edited line, and is sent signals by the terminal. */
#include "support.h"
#include <sys/ioctl.h>
#include <termios.h>

static void run_session(const char *name)
{
    char line[32] = {0};
    struct winsize size;
    sigset_t resized = only(SIGWINCH);
    change_mask(SIG_BLOCK, SIGWINCH);
    signal(SIGINT, SIG_DFL);
    CHECK(setsid() == getpid());
    int terminal = open(name, O_RDWR);
    CHECK(isatty(terminal) && tcgetpgrp(terminal) == getpid() && tcgetsid(terminal) == getpid());
    CHECK(read(terminal, line, sizeof line) == 4 && strcmp(line, "abd\n") == 0);
    CHECK(write(terminal, "1", 1) == 1 && sigwaitinfo(&resized, NULL) == SIGWINCH);
    CHECK(ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_row == 33);
    SAY("session %d has %d columns", getpid(), size.ws_col);
    CHECK(write(terminal, "2", 1) == 1);
    sleep_forever(NULL);
}

int main(void)
{
    struct termios modes;
    char step;
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0);
    int slave = open(ptsname(master), O_RDWR | O_NOCTTY);
    CHECK(tcgetattr(slave, &modes) == 0 && (modes.c_lflag & ICANON));
    modes.c_lflag &= ~ECHO;
    modes.c_cc[VERASE] = '#';
    CHECK(tcsetattr(slave, TCSAFLUSH, &modes) == 0);
    pid_t child = checked_fork();
    if (child == 0)
        run_session(ptsname(master));
    CHECK(write(master, "abc#d\n", 6) == 6 && read(master, &step, 1) == 1 && step == '1');
    CHECK(ioctl(master, TIOCSWINSZ, &(struct winsize){33, 1 + entropy() % 200}) == 0);
    CHECK(read(master, &step, 1) == 1 && step == '2' && write(master, &modes.c_cc[VINTR], 1) == 1);
    CHECK(reap(child) == W_EXITCODE(0, SIGINT));
    return 0;
}
