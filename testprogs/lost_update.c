/* Two threads each add 1 to a total twenty million times. With no lock, some updates are lost,
 * and the total differs from run to run. */
#include <pthread.h>
#include <stdio.h>

enum { DEPOSITS = 20000000 };

static volatile long total;

__attribute__((noipa)) static long add_one(long amount)
{
    return amount + 1;
}

static void *deposit(void *unused)
{
    for (int i = 0; i < DEPOSITS; i++)
        total = add_one(total); /* The other thread can run between the load and the store. */
    return NULL;
}

int main(void)
{
    pthread_t first, second;
    pthread_create(&first, NULL, deposit, NULL);
    pthread_create(&second, NULL, deposit, NULL);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    printf("total %ld of %d\n", total, 2 * DEPOSITS);
    return 0;
}
