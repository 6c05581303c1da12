// One unit of debugger.py's large program. In each copy of its object file, `unit0000` is replaced
// by another number. So each has its own types, functions and template instances, and all share
// those that involve only the standard library, as the units of a real program do.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

void enrol(long (*run)(const long *fee));

namespace unit0000 {

struct Order {
    long id;
    std::string customer;
    std::vector<long> prices;
};

struct Rule {
    virtual ~Rule() = default;
    virtual long apply(const Order &order) const = 0;
};

struct Sum : Rule {
    long apply(const Order &order) const override
    {
        return std::accumulate(order.prices.begin(), order.prices.end(), 0L);
    }
};

struct Custom : Rule {
    std::function<long(const Order &)> function;
    long apply(const Order &order) const override { return function(order); }
};

struct Ledger {
    std::map<long, std::shared_ptr<Order>> orders;
    std::unordered_map<std::string, std::vector<Order>> by_customer;
    std::vector<std::unique_ptr<Rule>> rules;

    void add(long id)
    {
        std::ostringstream name;
        name << "customer " << id % 3;
        auto order = std::make_shared<Order>(Order{id, name.str(), {id, 2 * id}});
        by_customer[order->customer].push_back(*order);
        orders.emplace(id, std::move(order));
    }
};

__attribute__((noipa)) long settle_unit0000(const Ledger &ledger, const Order &order, const long *fee)
{
    long total = *fee;
    for (const auto &rule : ledger.rules)
        total += rule->apply(order);
    return total;
}

static long run(const long *fee)
{
    Ledger ledger;
    auto custom = std::make_unique<Custom>();
    custom->function = [&](const Order &order) { return ledger.orders.count(order.id + 1); };
    ledger.rules.push_back(std::move(custom));
    ledger.rules.push_back(std::make_unique<Sum>());
    for (long id = 1; id <= 9; id++)
        ledger.add(id);
    auto &orders = ledger.by_customer["customer 1"];
    std::sort(orders.begin(), orders.end(), [](auto &a, auto &b) { return a.id > b.id; });
    long total = 0;
    for (const Order &order : orders)
        total += settle_unit0000(ledger, order, fee);
    return total;
}

static const bool is_enrolled = (enrol(run), true);

}
