/* Reads and writes of files, pipes and standard output use a buffer that other threads change. */
#include "io_races.h"

int main(void)
{
    place_buffer(map_pages(BUFFER_PAGES, RW));
    race_threads("buffers", use_buffer);
    return 0;
}
