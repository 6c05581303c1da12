// Races in every run, marked as in racing.c.
#include <atomic>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

template <class First, class Second> static void both(First first, Second second)
{
    std::thread one(first), other(second);
    one.join();
    other.join();
}

class Meter {
    std::mutex lock;
    long total = 0;

public:
    void add(long amount)
    {
        std::lock_guard<std::mutex> guard(lock);
        total += amount; // GETTER_1
    }

    long read() const { return total; } // GETTER_2
};

int main()
{
    Meter meter;
    both([&] { meter.add(3); }, [&] { USE(meter.read()); });

    std::vector<int> numbers;
    numbers.reserve(8);
    both([&] { numbers.push_back(1); }, // VECTOR_1
         [&] { USE(numbers.size()); }); // VECTOR_2

    std::string text(40, 'x');
    both([&] { text.replace(0, 3, "new"); }, // TEXT_1
         [&] { USE(text[1]); });             // TEXT_2

    std::map<int, int> table{{1, 1}};
    both([&] { table.at(1) = 2; },      // MAP_1
         [&] { USE(+table.at(1)); }); // MAP_2

    auto shared = std::make_shared<int>(0);
    auto bump = [shared] { ++*shared; }; // POINTEE
    both(bump, bump);

    int lines = 0;
    auto print = [&] {
        std::cout << "before" << std::endl;
        lines++; // PRINTED
        std::cout << "after" << std::endl;
    };
    both(print, print);
}
