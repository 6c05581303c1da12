/* A pseudoterminal, from both ends and as the controlling terminal. */
#include "calls.h"
#include <asm/termbits.h>

static int master, slave;

static void control(void)
{
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    MUST(setsid);
    MUST(ioctl, slave, TIOCSCTTY, 0);
    keep_setting(slave, TIOCGPGRP, TIOCSPGRP);
    MUST(ioctl, slave, TIOCGSID, OUT);
    MAY(ioctl, slave, TIOCSTI, "x");
    MUST(ioctl, master, TIOCSIG, SIGINT);
    MUST(ioctl, slave, TIOCNOTTY);
    MUST(ioctl, slave, TIOCSCTTY, 0);
    MAY(vhangup);
}

static void exercise(void)
{
    master = MUST(open, "/dev/ptmx", O_RDWR | O_NOCTTY);
    MUST(ioctl, master, TIOCSPTLCK, INT(0));
    slave = MUST(ioctl, master, TIOCGPTPEER, O_RDWR | O_NOCTTY);
    QUERY(master, TIOCGPTN, TIOCGPTLCK, TIOCGPKT, TIOCGDEV, TIOCGEXCL, TIOCOUTQ, FIONREAD);
    unsigned long settings[][2] = {
        {TCGETS, TCSETS}, {TCGETS, TCSETSW}, {TCGETS, TCSETSF}, {TCGETS2, TCSETS2},
        {TCGETS2, TCSETSW2}, {TCGETS2, TCSETSF2}, {TCGETA, TCSETA}, {TCGETA, TCSETAW},
        {TCGETA, TCSETAF}, {TIOCGWINSZ, TIOCSWINSZ}, {TIOCGETD, TIOCSETD},
        {TIOCGSOFTCAR, TIOCSSOFTCAR}, {TIOCGLCKTRMIOS, TIOCSLCKTRMIOS},
    };
    for (int i = 0; i < COUNT(settings); i++)
        keep_setting(slave, settings[i][0], settings[i][1]);
    unsigned long actions[] = {TCSBRK, TCSBRKP, TIOCSBRK, TIOCCBRK,
                               TCXONC, TCFLSH, TIOCEXCL, TIOCNXCL};
    for (int i = 0; i < COUNT(actions); i++)
        MUST(ioctl, slave, actions[i], 1);
    MUST(ioctl, master, TIOCPKT, INT(1));
    MUST(write, master, "line\n", 5);
    CHECK(MUST(read, slave, OUT, 100) == 5);
    MUST(read, master, OUT, 100);
    in_child(control);
    MAY(ioctl, master, TIOCVHANGUP);
}
