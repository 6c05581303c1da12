/* Lock-order deadlock: transfers lock the paying account first, and two of them run in opposite
 * directions. Fails by hanging. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdint.h>

#define CHECK(c) do { if (!(c)) errx(1, "line %d: %s", __LINE__, #c); } while (0)

enum { TRANSFERS = 3, OPENING_BALANCE = 1000 };

static struct account { pthread_mutex_t lock; long balance; } accounts[2] = {
    {PTHREAD_MUTEX_INITIALIZER, OPENING_BALANCE},
    {PTHREAD_MUTEX_INITIALIZER, OPENING_BALANCE},
};

static void transfer(struct account *from, struct account *to, long amount)
{
#ifdef FIXED
    pthread_mutex_lock(from < to ? &from->lock : &to->lock);
    pthread_mutex_lock(from < to ? &to->lock : &from->lock);
#else
    pthread_mutex_lock(&from->lock);
    pthread_mutex_lock(&to->lock);
#endif
    from->balance -= amount;
    to->balance += amount;
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static long total_invoice(uint64_t invoice, int lines)
{
    for (int i = 0; i < lines; i++)
        invoice = (invoice ^ invoice >> 29) * 0xbf58476d1ce4e5b9u + i;
    return invoice % 100;
}

static void *pay_invoices(void *arg)
{
    int me = (intptr_t)arg;
    for (int i = 0; i < TRANSFERS; i++)
        transfer(&accounts[me], &accounts[!me], total_invoice(i, 400000 + 170000 * me));
    return NULL;
}

int main(void)
{
    pthread_t other;
    CHECK(pthread_create(&other, NULL, pay_invoices, (void *)1) == 0);
    pay_invoices((void *)0);
    pthread_join(other, NULL);
    CHECK(accounts[0].balance + accounts[1].balance == 2 * OPENING_BALANCE);
    return 0;
}
