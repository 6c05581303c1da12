/* Children write, extend and truncate a file that their parent has mapped. */
#include "mapped_file.h"

static void in_child(void (*change)(void))
{
    pid_t child = checked_fork();
    if (child == 0) {
        change();
        _exit(0);
    }
    CHECK(reap(child) == 0);
}

int main(void)
{
    watch_changes(in_child);
    return 0;
}
