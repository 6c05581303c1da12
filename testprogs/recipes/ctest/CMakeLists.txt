cmake_minimum_required(VERSION 3.16)
project(prices CXX)
find_package(GTest REQUIRED)
enable_testing()

add_executable(prices_test prices_test.cc)
target_link_libraries(prices_test GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(prices_test TEST_FILTER "Prices.*" DISCOVERY_TIMEOUT 60)
add_test(NAME hangs COMMAND prices_test --gtest_filter=Till.*)
set_tests_properties(hangs PROPERTIES TIMEOUT 5)
