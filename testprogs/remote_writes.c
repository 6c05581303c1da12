/* The kernel writes a waiting child's memory for its parent, whether they share it or not. */
#include "support.h"

enum { MANY = 1500 };
static uint64_t words[MANY];
static int to_child[2], to_parent[2];

static void pass_on(int *pipe) { CHECK(write(pipe[1], "", 1) == 1); }
static void await(int *pipe) { CHECK(read(pipe[0], &(char){0}, 1) == 1); }

static int show_words(void *unused)
{
    for (int round = 0; round < 3; round++) {
        pass_on(to_parent);
        await(to_child);
        uint64_t sum = digest(words, sizeof words);
        CHECK(write(to_parent[1], &sum, sizeof sum) == sizeof sum);
    }
    return 0;
}

static void write_words(pid_t child)
{
    static uint64_t wanted[MANY];
    char path[32];
    sprintf(path, "/proc/%d/mem", child);
    for (int round = 0; round < 3; round++) {
        await(to_parent);
        CHECK(getrandom(wanted, sizeof wanted, 0) == sizeof wanted);
        /* The last round has more writes than a recorder may care to remember. */
        size_t size = round < 2 ? sizeof wanted : sizeof *wanted;
        for (size_t at = 0; at < sizeof wanted; at += size) {
            struct iovec from = {(char *)wanted + at, size}, to = {(char *)words + at, size};
            if (round == 1) {
                int file = open(path, O_WRONLY);
                CHECK(pwrite(file, from.iov_base, size, (off_t)to.iov_base) == (ssize_t)size);
                close(file);
            } else {
                CHECK(process_vm_writev(child, &from, 1, &to, 1, 0) == (ssize_t)size);
            }
        }
        pass_on(to_child);
        uint64_t sum;
        CHECK(read(to_parent[0], &sum, sizeof sum) == sizeof sum);
        CHECK(sum == digest(wanted, sizeof wanted));
        SAY("%016lx", sum);
    }
    CHECK(reap(child) == 0);
}

int main(void)
{
    CHECK(pipe(to_child) == 0 && pipe(to_parent) == 0);
    pid_t child = checked_fork();
    if (child == 0)
        return show_words(NULL);
    write_words(child);
    write_words(clone(show_words, map_pages(16, RW) + 16 * PAGE, CLONE_VM | SIGCHLD, NULL));
    return 0;
}
