/* Late wake-up: a worker assumes that there is a job when its wait returns, but the submitter runs
 * jobs that nobody has picked up. Fails with SIGABRT, from an uncaught exception. */
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "work.h"

static std::mutex lock;
static std::condition_variable changed;
static std::deque<int> jobs;
static bool closed;
static std::atomic<int> completed;

static void run_first_job(std::unique_lock<std::mutex> &held)
{
    int steps = jobs.at(0);
    jobs.pop_front();
    held.unlock();
    work(0, steps);
    completed++;
}

static void serve()
{
    for (;;) {
        std::unique_lock held(lock);
#ifdef FIXED
        while (jobs.empty() && !closed)
#else
        if (jobs.empty() && !closed)
#endif
            changed.wait(held);
        if (jobs.empty() && closed)
            return;
        run_first_job(held);
    }
}

static void submit(int steps)
{
    std::lock_guard held(lock);
    jobs.push_back(steps);
    changed.notify_one();
}

static void help_out()
{
    std::unique_lock held(lock);
    if (!jobs.empty())
        run_first_job(held);
}

static void close_queue()
{
    std::lock_guard held(lock);
    closed = true;
    changed.notify_all();
}

int main()
{
    std::thread worker(serve);
    work(1, 700);
    submit(3000);
    work(2, 6000);
    help_out();
    close_queue();
    worker.join();
    CHECK(completed == 1);
}
