/* One process maps a file several times. Each view, and the file itself, shows the others' writes. */
#include "race.h"

static volatile uint64_t *views[2];

static uint64_t use_a_view(int id)
{
    uint64_t seen = 0;
    for (int step = 0; step < 10000; step++) {
        views[id % 2][0] = seen = fold(seen, views[step % 2][0] + id);
        views[0][1 + id] = seen;
        CHECK(views[1][1 + id] == seen);
    }
    return seen;
}

int main(void)
{
    int fd = sized_file(1);
    views[0] = map_shared(1, RW, fd);
    views[1] = map_shared(1, RW, fd);
    volatile uint64_t *read_only = map_shared(1, PROT_READ, fd);
    for (int i = 0; i < 20; i++) {
        uint64_t value = entropy(), in_file;
        views[i % 2][i] = value;
        CHECK(views[!(i % 2)][i] == value && read_only[i] == value);
        CHECK(pread(fd, &in_file, 8, 8 * i) == 8 && in_file == value);
        value = ~value;
        CHECK(pwrite(fd, &value, 8, 8 * i) == 8 && views[0][i] == value && read_only[i] == value);
    }
    race_threads("views", use_a_view);
    CHECK(msync((void *)views[0], PAGE, MS_ASYNC) == 0 && munmap((void *)views[0], PAGE) == 0);
    SAY("left %016lx", digest((void *)read_only, PAGE));
    return 0;
}
