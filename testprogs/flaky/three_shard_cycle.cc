/* Lock cycle of three threads: each moves keys from its shard to the next, locking its own first.
 * No two of them can deadlock without the third. Fails by hanging. */
#include <array>
#include <mutex>
#include <thread>

#include "work.h"

constexpr int shard_count = 3, rounds = 3, keys_per_shard = 100;

struct Shard {
    std::mutex lock;
    int keys = keys_per_shard;
};

static std::array<Shard, shard_count> shards;

static void move_keys(Shard &from, Shard &to, int count)
{
#ifdef FIXED
    std::scoped_lock both(from.lock, to.lock);
#else
    std::lock_guard source(from.lock);
    std::lock_guard target(to.lock);
#endif
    from.keys -= count;
    to.keys += count;
}

static void rebalance(int shard)
{
    for (int round = 0; round < rounds; round++) {
        int surplus = work(round, 530 + 310 * shard) % 10;
        move_keys(shards[shard], shards[(shard + 1) % shard_count], surplus);
    }
}

int main()
{
    std::thread first(rebalance, 0), second(rebalance, 1);
    rebalance(2);
    first.join();
    second.join();
    CHECK(shards[0].keys + shards[1].keys + shards[2].keys == shard_count * keys_per_shard);
}
