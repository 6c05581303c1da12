/* A process writes, extends and truncates a file that it has mapped. */
#include "mapped_file.h"

static void directly(void (*change)(void)) { change(); }

int main(void)
{
    watch_changes(directly);
    return 0;
}
