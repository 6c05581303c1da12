/* No races: atomic objects, builtins, futexes and the kernel's channels order some plain data. */
#include "crew.h"
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define FETCH(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
enum { WAIT = 128, WAKE = 129, RING = 4 };

static long total;

static atomic_int turn;

static void *take_turns(void *argument)
{
    int own = (intptr_t)argument;
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 2) {
            while (turn != own)
                sched_yield();
            total++;
            turn = (own + 1) % CREW;
        } else {
            while (atomic_load_explicit(&turn, memory_order_relaxed) != own)
                sched_yield();
            atomic_thread_fence(memory_order_acquire);
            total++;
            atomic_store_explicit(&turn, (own + 1) % CREW,
                                  memory_order_release);
        }
    }
    return NULL;
}

static struct {
    unsigned head, tail;
    struct { long first, second; } items[RING];
} ring;

static void *use_ring(void *is_producer)
{
    for (unsigned i = 0; i < ROUNDS; i++)
        if (is_producer) {
            while (i - FETCH(ring.tail) == RING)
                sched_yield();
            ring.items[i % RING].first = ring.items[i % RING].second = i;
            PUBLISH(ring.head, i + 1);
        } else {
            while (FETCH(ring.head) == i)
                sched_yield();
            CHECK(ring.items[i % RING].first + ring.items[i % RING].second == 2 * i);
            PUBLISH(ring.tail, i + 1);
        }
    return NULL;
}

static atomic_flag flag = ATOMIC_FLAG_INIT;
static int old_lock;

static void *spin(void *argument)
{
    static long other;
    for (int i = 0; i < ROUNDS; i++) {
        while (atomic_flag_test_and_set_explicit(&flag, memory_order_acquire))
            sched_yield();
        total++;
        atomic_flag_clear_explicit(&flag, memory_order_release);
        while (__sync_lock_test_and_set(&old_lock, 1))
            sched_yield();
        USE(other++);
        __sync_lock_release(&old_lock);
        sched_yield();
    }
    return NULL;
}

static atomic_int word;

static void *lock_futex(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        int free = 0;
        if (!atomic_compare_exchange_strong(&word, &free, 1))
            while (atomic_exchange(&word, 2) != 0)
                syscall(SYS_futex, &word, WAIT, 2, NULL);
        total++;
        sched_yield();
        if (atomic_fetch_sub(&word, 1) != 1) {
            atomic_store_explicit(&word, 0, memory_order_release);
            syscall(SYS_futex, &word, WAKE, 1);
        }
    }
    return NULL;
}

struct node {
    struct node *next;
    long value;
};
static struct node *_Atomic top;

static void *push_and_drain(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        struct node *node = malloc(sizeof *node), *next;
        node->value = i;
        node->next = atomic_load_explicit(&top, memory_order_relaxed);
        while (!atomic_compare_exchange_weak(&top, &node->next, node)) {}
        sched_yield();
        for (node = i % 4 == 3 ? atomic_exchange(&top, NULL) : NULL; node; node = next) {
            next = node->next;
            USE(node->value);
            free(node);
        }
    }
    return NULL;
}

static struct counted {
    atomic_int references;
    char parts[CREW];
} *counted;

static void *drop_reference(void *argument)
{
    counted->parts[(intptr_t)argument] = 1;
    if (atomic_fetch_sub_explicit(&counted->references, 1, memory_order_acq_rel) == 1)
        free(counted);
    return NULL;
}

static int ends[2][2];

static void *play_ball(void *argument)
{
    intptr_t own = (intptr_t)argument;
    uint64_t ball = 1;
    for (int i = 0; i < 4; i++) {
        if (own || i)
            CHECK(read(ends[own][0], &ball, sizeof ball) == sizeof ball);
        total++;
        CHECK(write(ends[!own][1], &ball, sizeof ball) == sizeof ball);
    }
    return NULL;
}

static void *close_or_watch(void *closes)
{
    if (closes) {
        total++;
        close(ends[0][1]);
    } else {
        struct epoll_event event = {EPOLLIN};
        int watcher = epoll_create1(0);
        CHECK(epoll_ctl(watcher, EPOLL_CTL_ADD, ends[0][0], &event) == 0);
        CHECK(epoll_wait(watcher, &event, 1, -1) == 1);
        total++;
    }
    return NULL;
}

static void *await_signal(void *argument)
{
    sigset_t set = only(SIGUSR1);
    CHECK(sigwaitinfo(&set, NULL) == SIGUSR1);
    total++;
    return NULL;
}

static void use_kernel(void)
{
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends[0]) == 0);
    ends[1][0] = ends[1][1] = eventfd(0, 0);
    in_threads(2, play_ball);
    CHECK(pipe(ends[0]) == 0 && pipe(ends[1]) == 0);
    in_threads(2, play_ball);
    CHECK(pipe(ends[0]) == 0);
    in_threads(2, close_or_watch);
    change_mask(SIG_BLOCK, SIGUSR1);
    pthread_t waiter = start_thread(await_signal, NULL);
    total++;
    pthread_kill(waiter, SIGUSR1);
    join_thread(waiter);
}

int main(void)
{
    in_threads(CREW, take_turns);
    in_threads(2, use_ring);
    in_threads(CREW, spin);
    in_threads(CREW, lock_futex);
    in_threads(CREW, push_and_drain);
    counted = calloc(1, sizeof *counted);
    atomic_init(&counted->references, CREW);
    in_threads(CREW, drop_reference);
    use_kernel();
}
