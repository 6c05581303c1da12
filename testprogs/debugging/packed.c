// Crashes, with a type that dwz finds worth sharing.
#include <stdio.h>

struct account {
    long *balance;
    FILE *statement;
};

static void deposit(struct account *account, int amount) {
    *account->balance += amount; // crash
}

int main(void) {
    struct account account = {NULL, stdout};
    deposit(&account, 42);
}
