// A GoogleTest suite with one wrong expectation, and one exception that leaves its test.
/* build: -lgtest -lgtest_main */
#include <gtest/gtest.h>
#include <stdexcept>

TEST(Sums, AreRight)
{
    EXPECT_EQ(2, 1 + 1);
    SUCCEED();
}

TEST(Sums, AreWrong)
{
    volatile int sum = 5;
    EXPECT_EQ(4, sum); // EXPECT
}

TEST(Sums, Throw)
{
    throw std::logic_error("no sum"); // THROW
}
