/* Three tellers share one ledger with no lock. The picture in the README shows it. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct account { const char *owner; long balance; };

static struct account ledger[] = {{"ann", 100}, {"bob", 100}};

static inline void deposit(struct account *account, long amount)
{
    long before = account->balance;
    usleep(2000); /* Another teller gets in here. */
    account->balance = before + amount;
}

static void *teller(void *number)
{
    for (long round = 1; round <= 3; round++) {
        struct account *account = &ledger[round % 2];
        deposit(account, 10 * round);
        printf("teller %ld: %s has %ld\n", (long)number, account->owner, account->balance);
    }
    return NULL;
}

int main(void)
{
    pthread_t tellers[3];
    setlinebuf(stdout);
    for (long number = 0; number < 3; number++)
        pthread_create(&tellers[number], NULL, teller, (void *)number);
    for (int number = 0; number < 3; number++)
        pthread_join(tellers[number], NULL);
    assert(ledger[1].balance == 220);
}
