/* Lost wake-up: a destructor sets an atomic stop flag and notifies without the mutex, which can
 * happen after the thread has tested the flag and before it waits. Fails by hanging. */
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "work.h"

class Flusher {
public:
    ~Flusher()
    {
        {
#ifdef FIXED
            std::lock_guard held(lock_);
#endif
            stopping_ = true;
        }
        changed_.notify_one();
        thread_.join();
    }

    void mark_dirty()
    {
        std::lock_guard held(lock_);
        dirty_pages_++;
        changed_.notify_one();
    }

private:
    void run()
    {
        std::unique_lock held(lock_);
        for (;;) {
            while (dirty_pages_ == 0 && !stopping_)
                changed_.wait(held);
            if (dirty_pages_ == 0)
                return;
            int page = dirty_pages_--;
            held.unlock();
            work(page, 300);
            held.lock();
        }
    }

    std::mutex lock_;
    std::condition_variable changed_;
    int dirty_pages_ = 0;
    std::atomic<bool> stopping_{false};
    std::thread thread_{&Flusher::run, this};
};

int main()
{
    Flusher flusher;
    for (int page = 0; page < 5; page++) {
        work(page, 600);
        flusher.mark_dirty();
    }
    work(0, 3000);
}
