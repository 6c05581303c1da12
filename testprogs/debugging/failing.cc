// Fails in the way that its argument names.
#include <cassert>
#include <climits>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace shop {

__attribute__((noinline)) int withdraw(int balance, int amount)
{
    if (amount > balance)
        throw std::runtime_error("overdrawn"); // THROW
    return balance - amount;
}

} // namespace shop

int main(int argc, char **argv)
{
    std::string how = argv[1];
    try {
        shop::withdraw(0, argc); // CAUGHT
    } catch (const std::exception &) {
        std::puts("caught"); // HANDLER
    }
    if (how == "assert") {
        std::thread([&] {
            assert(argc == 7); // ASSERT
        }).join();
    } else if (how == "throw") {
        return shop::withdraw(1, argc); // UNCAUGHT
    } else if (how == "forget") {
        std::thread unjoined([] {});
    } else if (how == "overrun") {
        std::vector<int> few(argc);
        return *static_cast<volatile int *>(few.data() + argc); // OVERRUN
    } else if (how == "overflow") {
        volatile int large = INT_MAX;
        large = large + argc; // OVERFLOW
    }
    return 3;
}
