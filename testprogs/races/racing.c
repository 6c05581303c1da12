/* Races of many kinds, in every run. The two lines of each have its name, with _1 and _2, and a
 * line that races with itself has the name alone. */
#include "crew.h"
#include <stdatomic.h>

static long counter;

static void *count(void *argument)
{
    counter++; /* COUNTER */
    return NULL;
}

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static struct {
    int id;
    long balance;
} account;

static void *take_either_lock(void *argument)
{
    pthread_mutex_lock(&locks[(intptr_t)argument]);
    account.balance += 5; /* OTHER_LOCK */
    pthread_mutex_unlock(&locks[(intptr_t)argument]);
    return NULL;
}

static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static int hits;

static void *write_as_reader(void *argument)
{
    pthread_rwlock_rdlock(&rwlock);
    hits++; /* READ_LOCK */
    pthread_rwlock_unlock(&rwlock);
    return NULL;
}

static volatile bool ready;
static int payload;

static void *use_plain_flag(void *writes)
{
    if (writes) {
        payload = 7; /* PAYLOAD_1 */
        USE(0);
        ready = true; /* FLAG_1 */
    } else {
        while (!ready) /* FLAG_2 */
            sched_yield();
        USE(0);
        USE(payload); /* PAYLOAD_2 */
    }
    return NULL;
}

static atomic_bool published;
static int late;

static void *publish_too_soon(void *writes)
{
    if (writes) {
        atomic_store_explicit(&published, true, memory_order_release);
        late = 1; /* TOO_SOON_1 */
    } else {
        while (!atomic_load_explicit(&published, memory_order_acquire))
            sched_yield();
        USE(late); /* TOO_SOON_2 */
    }
    return NULL;
}

static int mixed;

static void *mix_accesses(void *is_atomic)
{
    if (is_atomic)
        __atomic_fetch_add(&mixed, 1, __ATOMIC_SEQ_CST); /* MIXED_1 */
    else
        USE(mixed); /* MIXED_2 */
    return NULL;
}

static char name[64] = "a name";

static void *use_string(void *writes)
{
    static volatile size_t size = 5;
    if (writes)
        memcpy(name, "other", size); /* STRING_1 */
    else
        USE(strlen(name)); /* STRING_2 */
    return NULL;
}

static int printed;

/* Neither the stream's lock nor the allocator's is meant to order anything. */
static void *print_and_allocate(void *argument)
{
    USE(printf("before %p\n", argument));
    printed++; /* PRINTED */
    void *block = malloc(5000);
    USE(printf("after %p\n", block));
    free(block);
    return NULL;
}

static struct job {
    long padding[4];
    int state;
} *job;

static void *use_or_free(void *frees)
{
    if (frees) {
        usleep(2000);
        free(job); /* FREE_1 */
    } else {
        USE(job->state); /* FREE_2 */
    }
    return NULL;
}

static char input[8];

static void *read_or_peek(void *reads)
{
    if (reads)
        CHECK(read(open("/dev/zero", O_RDONLY), input, sizeof input) > 0); /* KERNEL_1 */
    else
        USE(input[3]); /* KERNEL_2 */
    return NULL;
}

static void *read_argument(void *argument)
{
    USE(*(int *)argument); /* STACK_1 */
    return NULL;
}

static void lend_a_local(void)
{
    int lent = 0;
    pthread_t thread = start_thread(read_argument, &lent);
    lent = 1; /* STACK_2 */
    join_thread(thread);
}

static struct {
    unsigned is_open : 1, is_dirty : 1;
} bits;

static void *set_bit(void *argument)
{
    if (argument)
        bits.is_open = 1; /* BITS_1 */
    else
        USE(bits.is_dirty); /* BITS_2 */
    return NULL;
}

int main(void)
{
    job = calloc(1, sizeof *job); /* ALLOCATES */
    void *(*scenes[])(void *) = {
        count,      take_either_lock,   write_as_reader, use_plain_flag, publish_too_soon, mix_accesses,
        use_string, print_and_allocate, use_or_free,     read_or_peek,   set_bit,
    };
    for (int i = 0; i < COUNT(scenes); i++)
        in_threads(2, scenes[i]);
    lend_a_local();
    USE(counter + account.balance + hits + printed);
}
