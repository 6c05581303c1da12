// Atomicity violation: a queue is tested and popped under the lock, but not under one hold of it.
#include <chrono>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

class Stack {
    std::mutex lock;
    std::vector<int> items{7};

public:
    bool is_empty()
    {
        std::lock_guard<std::mutex> hold(lock);
        return items.empty();
    }

    int pop()
    {
        std::lock_guard<std::mutex> hold(lock);
        if (items.empty())
            throw std::logic_error("the stack is empty");
        int item = items.back();
        items.pop_back();
        return item;
    }
};

static void consume(Stack &stack, int pause)
{
    if (!stack.is_empty()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(pause));
        stack.pop(); // FAULT
    }
}

int main()
{
    Stack stack;
    std::thread slow(consume, std::ref(stack), 80), quick(consume, std::ref(stack), 30);
    slow.join();
    quick.join();
    return 0;
}
