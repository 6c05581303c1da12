#include <gtest/gtest.h>
#include <mutex>
#include <thread>

static int discounted(int cents, int percent) { return cents - cents / 100 * percent; }

TEST(Prices, WholeEuros) { EXPECT_EQ(discounted(200, 10), 180); }

TEST(Prices, OddCents) {
    EXPECT_EQ(discounted(250, 10), 225); // FAILS
}

static std::mutex till;

static void pay() {
    std::lock_guard<std::mutex> guard(till); // HANGS
}

TEST(Till, IsShared) {
    std::lock_guard<std::mutex> guard(till);
    std::thread(pay).join(); // JOINS
}
