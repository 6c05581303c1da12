// Asks for more memory than there is, since a size has wrapped around.
#include <cstddef>

static volatile std::size_t header = 8, wanted;

[[gnu::noipa]] static void measure(std::size_t packet)
{
    wanted = (packet - header) / 4; // WRAPS
}

int main(int count, char **)
{
    measure(count);
    char *volatile body = new char[wanted]; // ASKS
    delete[] body;
}
