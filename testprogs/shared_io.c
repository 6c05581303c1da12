/* Reads and writes of files, pipes and standard output use a buffer in a shared mapping. */
#include "io_races.h"

int main(void)
{
    place_buffer(map_shared(BUFFER_PAGES, RW, -1));
    race_processes("anonymous", use_buffer);
    place_buffer(map_shared(BUFFER_PAGES, RW, sized_file(BUFFER_PAGES)));
    race_processes("file", use_buffer);
    return 0;
}
