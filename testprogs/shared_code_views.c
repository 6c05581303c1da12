/* A JIT writes code through one view of a file and runs it through another. Then a child does the
 * writing. */
#include "race.h"

/* The processor need not see code that was written elsewhere until it is serialised. */
static int run(char *code)
{
    int leaf = 0;
    __asm__ volatile("cpuid" : "+a"(leaf) :: "rbx", "rcx", "rdx", "memory");
    return ((int_function)code)();
}

int main(void)
{
    int fd = memfd_create("code", 0);
    CHECK(fd >= 0 && ftruncate(fd, PAGE) == 0);
    char *writable = map_shared(1, RW, fd), *executable = map_shared(1, RX, fd);
    uint64_t seen = 0;
    for (int round = 0; round < 40; round++) {
        int value = entropy(), offset = round % 3 * 16;
        if (round < 36) {
            emit_constant(writable + offset, value);
        } else {
            pid_t child = checked_fork();
            if (child == 0) {
                emit_constant(writable + offset, value);
                _exit(run(executable + offset) != value);
            }
            CHECK(reap(child) == 0);
        }
        for (int call = 0; call < 3; call++)
            CHECK(run(executable + offset) == value);
        seen = fold(seen, value);
    }
    SAY("ran %016lx", seen);
    return 0;
}
