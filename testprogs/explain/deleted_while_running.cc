// Use after free: a job is deleted after a time-out, while its worker still runs it.
#include <chrono>
#include <cstdio>
#include <thread>

using namespace std::chrono_literals;

struct Job {
    int steps = 0;
    virtual ~Job() = default;
    virtual void step() { steps++; }
};

__attribute__((noinline)) static void run(Job *job)
{
    for (int i = 0; i < 3; i++) {
        job->step();
        std::this_thread::sleep_for(60ms);
    }
}

int main()
{
    Job *job = new Job;
    std::thread worker(run, job);
    std::this_thread::sleep_for(30ms);
    std::puts("timed out");
    delete job; // FAULT
    worker.join();
    return 0;
}
