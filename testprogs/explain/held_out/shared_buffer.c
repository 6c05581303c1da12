#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static const char *format(long number) {
    static char text[32];
    snprintf(text, sizeof text, "%ld", number); /* FAULT */
    return text;
}

static void *check(void *base) {
    for (long i = 0; i < 2000; i++) {
        long number = (long)base + i;
        long parsed = atol(format(number));
        assert(parsed == number);
    }
    return NULL;
}

int main(void) {
    pthread_t a, b;
    pthread_create(&a, NULL, check, (void *)100000);
    pthread_create(&b, NULL, check, (void *)700000);
    pthread_join(a, NULL);
    pthread_join(b, NULL);
}
