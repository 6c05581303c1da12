/* Two programs share a mapped file. They race on it, then take turns to extend a chain in it.
 *
 * With the arguments FILE and 0 or 1, it plays that side. With none, it plays side 0 and executes
 * itself as side 1. */
#include "race.h"

enum { STEPS = 20000, TURNS = 20 };

struct page { atomic_int arrived, turn, exact; volatile uint64_t racy, links[TURNS + 1]; };

static void play(int fd, int side)
{
    CHECK(fd >= 0);
    struct page *page = map_shared(1, RW, fd);
    uint64_t seen = 0;
    meet(&page->arrived, 2);
    for (int step = 0; step < STEPS; step++) {
        page->racy = seen = fold(seen, page->racy + side);
        page->exact++;
    }
    for (int turn = side; turn < TURNS; turn += 2) {
        while (page->turn != turn)
            usleep(50);
        CHECK(turn == 0 || page->links[turn] % 2 == !side);
        page->links[turn + 1] = entropy() << 1 | side;
        seen = fold(seen, page->links[turn]);
        page->turn++;
    }
    CHECK(page->exact == 2 * STEPS);
    SAY("side %d saw %016lx", side, seen);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        play(open(argv[1], O_RDWR), atoi(argv[2]));
        return 0;
    }
    char path[32];
    int fd = sized_file(1);
    sprintf(path, "/proc/self/fd/%d", fd);
    pid_t child = checked_fork();
    if (child == 0)
        CHECK(execl(argv[0], argv[0], path, "1", NULL) == 0);
    play(fd, 0);
    CHECK(reap(child) == 0);
    return 0;
}
