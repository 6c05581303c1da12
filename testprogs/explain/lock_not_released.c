/* Leaked lock: an early return keeps a mutex, and the next caller waits for ever. */
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int stock = 3;

__attribute__((noinline)) static int take(int amount)
{
    pthread_mutex_lock(&lock); /* FAULT */
    if (amount > stock)
        return 0;
    stock -= amount;
    pthread_mutex_unlock(&lock);
    return 1;
}

__attribute__((noinline)) static void restock(int amount)
{
    pthread_mutex_lock(&lock);
    stock += amount;
    pthread_mutex_unlock(&lock);
}

static void *customer(void *unused)
{
    while (take(2))
        puts("sold");
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, customer, NULL);
    pthread_join(thread, NULL);
    restock(10);
    return 0;
}
