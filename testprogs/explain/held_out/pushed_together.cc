#include <cassert>
#include <thread>
#include <vector>

int main() {
    std::vector<int> results;
    results.reserve(4000);
    auto work = [&](int base) {
        for (int i = 0; i < 1000; i++)
            results.push_back(base + i); // FAULT
    };
    std::thread a(work, 0), b(work, 1000);
    a.join();
    b.join();
    assert(results.size() == 2000);
}
