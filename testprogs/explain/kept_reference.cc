// Invalidated reference: a vector grows while a pointer to its first element is kept.
#include <cassert>
#include <string>
#include <vector>

struct Account { long id; long balance; };

struct Bank {
    std::vector<Account> accounts;

    __attribute__((noinline)) Account *open(long deposit)
    {
        accounts.push_back({static_cast<long>(accounts.size()) + 1, deposit}); // FAULT
        return &accounts.back();
    }
};

int main()
{
    Bank bank;
    Account *first = bank.open(100);
    for (int i = 0; i < 5; i++)
        bank.open(10 * i);
    assert(first->id == 1);
    return 0;
}
