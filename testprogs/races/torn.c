/* Several races, of which the one on the balance makes an assertion fail in every run. */
/* expect: signal 6 */
#include "crew.h"
#include <assert.h>

static long visits, balance = 100;

static void *withdraw(void *is_slow)
{
    visits++; /* HARMLESS */
    static volatile bool has_read, has_written;
    while (!is_slow && !has_read)
        sched_yield();
    USE(0);
    long before = balance; /* READS */
    USE(before);
    has_read = true;
    while (is_slow && !has_written)
        sched_yield();
    USE(0);
    balance = before - 10; /* WRITES */
    USE(0);
    has_written = true;
    return NULL;
}

int main(void)
{
    in_threads(2, withdraw);
    USE(visits);
    assert(balance == 80);
}
