// Wrong values that pass through the standard library, for `why`. The argument chooses one.
#include <algorithm>
#include <cassert>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#define APART __attribute__((noinline))

volatile int knob = 3;

APART static void grown()
{
    std::vector<int> numbers;
    numbers.push_back(knob + 1); // NEIGHBOUR
    numbers.push_back(knob * 7); // PUSHED
    for (int round = 0; round < 100; round++)
        numbers.push_back(round); // FILLER
    std::vector<int> copy = numbers; // COPIED
    assert(copy[1] == 0);            // GROWN
}

APART static void mapped()
{
    std::map<std::string, int> prices;
    prices["tea"] = knob * 2;    // TEA
    prices["coffee"] = knob * 3; // COFFEE
    int price = prices.at("coffee");
    assert(price < 5); // MAPPED
}

APART static void beyond()
{
    std::vector<int> numbers(knob + 1); // SIZED
    size_t index = knob * 3;            // INDEX
    knob = numbers.at(index);           // BEYOND
}

struct Shape {
    virtual ~Shape() = default;
    virtual int sides() const { return 4; }
};

APART static void drop(std::shared_ptr<Shape> &shape)
{
    shape.reset(); // RESET
}

APART static void dropped()
{
    auto shape = std::make_shared<Shape>();
    if (knob > 2) // SHOULD_DROP
        drop(shape);
    knob = shape->sides(); // DROPPED
}

APART static void promised()
{
    auto result = std::async(std::launch::async, [] {
        return knob * 11; // PROMISE
    });
    int answer = result.get();
    assert(answer == 42); // PROMISED
}

APART static void sorted()
{
    std::vector<int> numbers(40, 5);
    numbers[17] = -knob; // LEAST
    std::sort(numbers.begin(), numbers.end());
    assert(numbers.front() >= 0); // SORTED
}

APART static std::optional<int> half(int number)
{
    if (number % 2 != 0) // ODD
        return std::nullopt;
    return number / 2;
}

APART static void absent()
{
    int number = knob + 4;       // NUMBER
    knob = half(number).value(); // ABSENT
}

APART static void caught()
{
    int code = 0;
    try {
        throw knob * 5; // THROWN
    } catch (int thrown) {
        code = thrown;
    }
    assert(code == 0); // CAUGHT
}

APART static void text()
{
    std::string digits = "1";
    digits += static_cast<char>('0' + knob); // DIGIT
    std::function<int()> parse = [digits] { return std::stoi(digits); };
    assert(parse() == 12); // TEXT
}

int main(int, char **arguments)
{
    const std::map<std::string, void (*)()> scenes = {
        {"grown", grown},   {"mapped", mapped}, {"beyond", beyond}, {"dropped", dropped}, {"promised", promised},
        {"sorted", sorted}, {"absent", absent}, {"caught", caught}, {"text", text}};
    scenes.at(arguments[1])();
}
