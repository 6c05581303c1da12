/* Order violation: a loader announces the configuration just before storing it, so a server can
 * use it while it is still null. Fails with SIGSEGV. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define CHECK(c) do { if (!(c)) errx(1, "line %d: %s", __LINE__, #c); } while (0)

enum { REQUESTS = 12 };

struct config { uint64_t salt; };

static struct config *config;
static atomic_bool loaded;
static uint64_t served;

static uint64_t parse(uint64_t text, int length)
{
    for (int i = 0; i < length; i++)
        text = (text ^ text >> 31) * 0x94d049bb133111ebu + i;
    return text;
}

static void *load_config(void *arg)
{
    struct config *fresh = malloc(sizeof *fresh);
    CHECK(fresh != NULL);
    fresh->salt = parse(1, 600000);
#ifdef FIXED
    config = fresh;
    loaded = true;
#else
    loaded = true; /* LATE */
    config = fresh; /* LATE */
#endif
    return arg;
}

int main(void)
{
    pthread_t loader;
    CHECK(pthread_create(&loader, NULL, load_config, NULL) == 0);
    for (int request = 0; request < REQUESTS; request++) {
        served += parse(request, 170000);
        if (loaded)
            served ^= config->salt; /* EARLY */
    }
    pthread_join(loader, NULL);
    CHECK(served != 0);
    free(config);
    return 0;
}
