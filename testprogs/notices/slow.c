/* Two processes each do so many rounds of one thing: a loop in `writable` or `read-only` code, or
 * an atomic addition in `shared` or `private` memory. */
#include "../support.h"

int main(int count, char **arguments)
{
    /* again: dec %rdi; jnz again; ret */
    static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
    CHECK(count == 3);
    const char *kind = arguments[1];
    long rounds = atol(arguments[2]);
    int sharing = strcmp(kind, "shared") == 0 ? MAP_SHARED : MAP_PRIVATE;
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    pid_t child = checked_fork();
    bool is_writable = strcmp(kind, "writable") == 0;
    if (is_writable || strcmp(kind, "read-only") == 0) {
        memcpy(page, loop, sizeof loop);
        CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC | (is_writable ? PROT_WRITE : 0)) == 0);
        ((void (*)(long))page)(rounds);
    } else {
        while (rounds--)
            __atomic_fetch_add((long *)page, 1, __ATOMIC_SEQ_CST);
    }
    return child != 0 && reap(child) != 0;
}
