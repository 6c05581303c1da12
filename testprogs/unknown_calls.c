/* A system call and an ioctl that no kernel has, and calls that a recorder may refuse as an older
 * kernel would. */
#include "support.h"
#include <sys/ioctl.h>

int main(void)
{
    uint64_t word = entropy(), before = word;
    int channel[2];
    CHECK(pipe(channel) == 0);
    CHECK_FAILS(syscall(1000, &word, 2, 3, 4, 5, 6), ENOSYS);
    CHECK_FAILS(syscall(-1), ENOSYS);
    CHECK_FAILS(ioctl(channel[0], _IOR(0xee, 0x77, uint64_t), &word), ENOTTY);
    CHECK_FAILS(ioctl(channel[0], 0xee78, &word), ENOTTY);
    CHECK(syscall(SYS_clone3, NULL, 0) == -1 && (errno == EINVAL || errno == ENOSYS));
    CHECK(word == before);
    SAY("%016lx is untouched", word);
    return 0;
}
