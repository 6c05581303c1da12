#include <cassert>
#include <string>
#include <string_view>
#include <vector>

static std::string greeting(const std::string &name) {
    return "Good morning to you, " + name;
}

int main() {
    std::string_view view = greeting("Ada Lovelace"); // FAULT
    std::vector<long> numbers(5, 7);
    assert(view.substr(0, 4) == "Good");
    return numbers.size() != 5;
}
