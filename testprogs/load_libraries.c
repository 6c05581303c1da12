/* Two threads load, call and unload libraries, which take each other's addresses in turn. */
/* build: -ldl */
#include "support.h"
#include <dlfcn.h>
#include <gnu/lib-names.h>

static void *load_in_turn(void *unused)
{
    for (int round = 0; round < 4; round++) {
        void *library = dlopen(LIBM_SO, round % 2 ? RTLD_LAZY : RTLD_NOW);
        CHECK(library);
        double (*power)(double, double) = dlsym(library, "pow");
        CHECK(power && power(2, round) == 1 << round && dlclose(library) == 0);

        CHECK((library = dlopen(LIBGCC_S_SO, RTLD_LAZY)));
        int (*count_bits)(long) = dlsym(library, "__popcountdi2");
        CHECK(count_bits && count_bits((1 << round) - 1) == round && dlclose(library) == 0);
        SAY("%p %p", (void *)power, (void *)count_bits);
    }
    return NULL;
}

int main(void)
{
    CHECK(!dlopen("libabsent.so", RTLD_NOW) && dlerror());
    pthread_t other = start_thread(load_in_turn, NULL);
    load_in_turn(NULL);
    join_thread(other);
    CHECK(!dlopen(LIBM_SO, RTLD_NOW | RTLD_NOLOAD));
    return 0;
}
