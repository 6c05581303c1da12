/* Two preemptions: a reader of a double buffer accepts its copy if at most one version was
 * published meanwhile, but the writer refills that buffer before it publishes the second. The
 * reader must stall in its copy, and the writer in the refill. Fails with exit status 1. */
#include <atomic>
#include <thread>

#include "work.h"

constexpr int updates = 6, orders = 3, spread = 5;

struct Quote {
    long bid, ask;
};

class Ticker {
public:
    void publish(Quote quote)
    {
        Buffer &spare = buffers_[(version_ + 1) % 2];
        spare.bid = quote.bid;
        spare.ask = quote.ask;
        version_++;
    }

    Quote read() const
    {
        for (;;) {
            unsigned version = version_;
            const Buffer &current = buffers_[version % 2];
            Quote quote{current.bid, current.ask};
#ifdef FIXED
            if (version_ == version)
#else
            if (version_ - version < 2)
#endif
                return quote;
        }
    }

private:
    struct Buffer {
        std::atomic<long> bid{0}, ask{spread};
    };
    Buffer buffers_[2];
    std::atomic<unsigned> version_{0};
};

int main()
{
    Ticker ticker;
    std::thread feed([&] {
        for (int update = 0; update < updates; update++) {
            long bid = work(update, 830) % 10000;
            ticker.publish({bid, bid + spread});
        }
    });
    for (int order = 0; order < orders; order++) {
        work(order, 1190);
        Quote quote = ticker.read();
        CHECK(quote.ask - quote.bid == spread);
    }
    feed.join();
}
