#include <assert.h>
#include <pthread.h>

static int visits[5];

static void *visit(void *argument) {
    int index = *(int *)argument;
    __atomic_fetch_add(&visits[index], 1, __ATOMIC_SEQ_CST);
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    int i;
    for (i = 0; i < 4; i++) /* FAULT */
        pthread_create(&threads[i], NULL, visit, &i);
    for (int t = 0; t < 4; t++)
        pthread_join(threads[t], NULL);
    assert(visits[4] == 0);
}
