// The rest of debugger.py's large program: large SECONDS succeed|crash
//
// It runs every unit, again and again for that much processor time, and then once more. To crash,
// it gives the last unit a null pointer.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <vector>

using Unit = long (*)(const long *fee);

static std::vector<Unit> &units()
{
    static std::vector<Unit> all;
    return all;
}

void enrol(Unit run) { units().push_back(run); }

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long fee = 1, total = 0;
    do {
        for (Unit run : units())
            total += run(&fee);
    } while (clock() < atof(argv[1]) * CLOCKS_PER_SEC);
    total += units().back()(strcmp(argv[2], "crash") ? &fee : nullptr);
    printf("%ld\n", total);
}
