// No races: C++'s locks, futures, atomic types and shared pointers order some plain data.
/* build: -std=c++20 */
#include <atomic>
#include <barrier>
#include <condition_variable>
#include <deque>
#include <future>
#include <iostream>
#include <latch>
#include <map>
#include <memory>
#include <mutex>
#include <semaphore>
#include <shared_mutex>
#include <sstream>
#include <thread>
#include <vector>

constexpr int CREW = 3, ROUNDS = 20;
static std::vector<std::string> notes;

static void note(int number) { notes.push_back(std::string(30, 'a' + number % 26)); }

template <class Body> static void in_threads(Body body)
{
    std::vector<std::jthread> threads;
    for (int own = 0; own < CREW; own++)
        threads.emplace_back([&body, own] {
            for (int round = 0; round < ROUNDS; round++) {
                body(own, round);
                std::this_thread::yield();
            }
        });
}

static void use_locks()
{
    std::mutex first;
    std::recursive_timed_mutex second;
    in_threads([&](int own, int) {
        std::scoped_lock both(first, second);
        note(own);
    });
    std::shared_mutex shared;
    std::map<int, std::string> table;
    in_threads([&](int own, int round) {
        if (round % CREW == own) {
            std::unique_lock lock(shared);
            table[round] = "some text that needs the heap";
        } else if (std::shared_lock lock(shared); table.count(round - 1) && table.at(round - 1).empty())
            std::abort();
    });
    std::condition_variable filled;
    std::deque<std::unique_ptr<std::string>> queue;
    in_threads([&](int own, int) {
        auto item = std::make_unique<std::string>(40, 'x');
        std::unique_lock lock(first);
        queue.push_back(std::move(item));
        filled.notify_all();
        filled.wait_for(lock, std::chrono::microseconds(100), [&] { return queue.size() > 1; });
        item = std::move(queue.front());
        queue.pop_front();
        lock.unlock();
        *item += "used";
    });
}

static void use_phases()
{
    std::barrier barrier(CREW, []() noexcept { note(0); });
    in_threads([&](int, int) {
        barrier.arrive_and_wait();
        if (notes.back().empty())
            std::abort();
    });
    std::latch latch(CREW);
    std::string parts[CREW];
    in_threads([&](int own, int round) {
        if (round == 0) {
            parts[own] = "part";
            latch.arrive_and_wait();
        } else if (parts[round % CREW].empty())
            std::abort();
    });
    // The library's blocking wait on a semaphore can miss its wake-up.
    std::binary_semaphore semaphore(1);
    in_threads([&](int own, int) {
        while (!semaphore.try_acquire())
            std::this_thread::yield();
        note(own);
        semaphore.release();
    });
}

static void use_atomics()
{
    enum class Turn : char {};
    std::atomic<Turn> turn{};
    in_threads([&](int own, int) {
        while (turn.load(std::memory_order_acquire) != Turn(own))
            std::this_thread::yield();
        note(own);
        turn.store(Turn((own + 1) % CREW), std::memory_order_release);
    });
    std::atomic_flag flag;
    std::atomic<double> level = 0;
    std::atomic<bool> is_odd = false;
    alignas(8) long count = 0;
    in_threads([&](int own, int round) {
        level.store(level.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        is_odd.store(!is_odd, std::memory_order_relaxed);
        std::atomic_ref(count).store(std::atomic_ref(count).load() + round, std::memory_order_relaxed);
        while (flag.test_and_set(std::memory_order_acquire))
            std::this_thread::yield();
        note(own);
        flag.clear(std::memory_order_release);
    });
    std::atomic<std::string *> published = nullptr;
    in_threads([&](int, int) {
        std::string *seen = published.load(std::memory_order_acquire);
        if (auto own = std::make_unique<std::string>("text"); !seen && published.compare_exchange_strong(seen, own.get()))
            seen = own.release();
        if (seen->size() != 4)
            std::abort();
    });
    delete published;
}

static void use_ownership()
{
    std::promise<std::string> promise;
    std::shared_future<std::string> future = promise.get_future();
    std::vector<std::future<std::vector<int>>> results;
    auto parts = std::make_shared<std::vector<int>>(CREW);
    for (int own = 0; own < CREW; own++)
        results.push_back(std::async(std::launch::async, [=, weak = std::weak_ptr(parts)]() mutable {
            (*weak.lock())[own] = future.get().size();
            parts.reset();
            if (own == 1)
                throw std::runtime_error("none");
            return std::vector<int>(9, own);
        }));
    parts.reset();
    promise.set_value("a value that needs the heap");
    for (auto &result : results)
        try {
            note(result.get().back());
        } catch (const std::exception &error) {
            note(*error.what());
        }
}

static void use_library()
{
    std::once_flag once;
    in_threads([&](int own, int round) {
        static const std::string shared(40, 's');
        thread_local std::string text = shared;
        std::call_once(once, note, own);
        std::ostringstream stream;
        stream << text << round * 0.5 << notes.back();
        try {
            std::stoi(stream.str());
        } catch (const std::invalid_argument &) {
            std::cout << own << ' ' << shared << std::endl;
        }
    });
}

int main()
{
    use_locks();
    use_phases();
    use_atomics();
    use_ownership();
    use_library();
}
