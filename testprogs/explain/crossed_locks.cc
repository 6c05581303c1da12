// Lock order: a merge locks its target and then its source, and two run in opposite directions.
#include <chrono>
#include <mutex>
#include <set>
#include <thread>

struct Group {
    std::mutex lock;
    std::set<int> members;

    void merge(Group &other)
    {
        std::lock_guard<std::mutex> mine(lock);
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        std::lock_guard<std::mutex> theirs(other.lock); // FAULT
        members.insert(other.members.begin(), other.members.end());
    }
};

int main()
{
    Group red, blue;
    std::thread first([&] { red.merge(blue); });
    std::thread second([&] { blue.merge(red); });
    first.join();
    second.join();
    return 0;
}
