/* Atomicity violation in a hot path: a quota is tested and then charged. An importer does so
 * hundreds of times, and only its last charge can combine with another thread's to pass the limit.
 * Fails with exit status 1. */
#include <atomic>
#include <thread>

#include "work.h"

class Quota {
public:
    static constexpr int limit = 400;

    bool charge()
    {
        int seen = used_;
        while (seen < limit) {
#ifdef FIXED
            if (!used_.compare_exchange_strong(seen, seen + 1))
                continue;
#else
            used_++;
#endif
            return true;
        }
        return false;
    }

private:
    std::atomic<int> used_{0};
};

int main()
{
    Quota quota;
    int imported = 0;
    std::thread importer([&] {
        while (quota.charge())
            work(imported++, 6);
    });
    work(0, 5500);
    int uploaded = quota.charge();
    importer.join();
    CHECK(imported + uploaded == Quota::limit);
}
