/* No races: every kind of POSIX and C11 synchronisation guards some plain data. */
#include "crew.h"
#include <semaphore.h>
#include <threads.h>

static long total, slots[CREW];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *lock_mutex(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        struct timespec deadline = {time(NULL) + 600};
        if (i % 3 == 0)
            pthread_mutex_lock(&mutex);
        else if (i % 3 == 1)
            CHECK(pthread_mutex_timedlock(&mutex, &deadline) == 0);
        else
            while (pthread_mutex_trylock(&mutex) != 0)
                sched_yield();
        total++;
        if (i % 8 == 0)
            sched_yield();
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void use_mutex(int type, int protocol)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutex_init(&mutex, &attributes);
    in_threads(CREW, lock_mutex);
    pthread_mutex_destroy(&mutex);
}

static void *die_or_recover(void *argument)
{
    if (pthread_mutex_lock(&mutex) == EOWNERDEAD)
        pthread_mutex_consistent(&mutex);
    total++;
    return NULL;
}

static void use_robust_mutex(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    in_threads(CREW, die_or_recover);
    pthread_mutex_init(&mutex, NULL);
}

static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;

static void *read_or_write(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 4 == (intptr_t)argument) {
            pthread_rwlock_wrlock(&rwlock);
            total++;
        } else {
            pthread_rwlock_rdlock(&rwlock);
            USE(total);
        }
        sched_yield();
        pthread_rwlock_unlock(&rwlock);
    }
    return NULL;
}

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int turn;

/* The turn alone guards the total. */
static void *take_turns(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        pthread_mutex_lock(&mutex);
        while (turn != (intptr_t)argument)
            if (i % 2)
                pthread_cond_wait(&changed, &mutex);
            else
                pthread_cond_timedwait(&changed, &mutex, &(struct timespec){time(NULL) + i % 4});
        pthread_mutex_unlock(&mutex);
        total++;
        pthread_mutex_lock(&mutex);
        turn = (turn + 1) % CREW;
        pthread_mutex_unlock(&mutex);
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

static void leave_wait(void *argument)
{
    total++;
    pthread_mutex_unlock(&mutex);
}

static void *wait_for_ever(void *argument)
{
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(leave_wait, NULL);
    for (;;)
        pthread_cond_wait(&changed, &mutex);
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancel_a_wait(void)
{
    pthread_t waiter = start_thread(wait_for_ever, NULL);
    usleep(2000);
    pthread_cancel(waiter);
    lock_mutex(NULL);
    join_thread(waiter);
}

static pthread_barrier_t barrier;

static void *work_in_phases(void *argument)
{
    intptr_t own = (intptr_t)argument;
    for (int i = 0; i < ROUNDS; i++) {
        slots[own] += i;
        if (pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD)
            total++;
        USE(slots[(own + 1) % CREW]);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static sem_t semaphores[CREW];

static void *pass_token(void *argument)
{
    intptr_t own = (intptr_t)argument;
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 2)
            sem_wait(&semaphores[own]);
        else
            while (sem_trywait(&semaphores[own]) != 0)
                sched_yield();
        total++;
        sem_post(&semaphores[(own + 1) % CREW]);
    }
    return NULL;
}

static pthread_spinlock_t spin;

static void *lock_spinning(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        pthread_spin_lock(&spin);
        total++;
        pthread_spin_unlock(&spin);
        sched_yield();
    }
    return NULL;
}

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static __thread long own_count;

static void set_up(void)
{
    pthread_key_create(&key, free);
    total++;
}

static void *use_own_data(void *argument)
{
    pthread_once(&once, set_up);
    pthread_setspecific(key, calloc(1, sizeof(long)));
    own_count += total + ++*(long *)pthread_getspecific(key);
    USE(&own_count);
    return NULL;
}

static mtx_t c11_mutex;
static cnd_t c11_changed;

static int take_c11_turn(void *argument)
{
    mtx_lock(&c11_mutex);
    while (turn != (intptr_t)argument)
        cnd_wait(&c11_changed, &c11_mutex);
    turn++;
    cnd_broadcast(&c11_changed);
    return mtx_unlock(&c11_mutex);
}

static void use_c11(void)
{
    thrd_t threads[CREW];
    mtx_init(&c11_mutex, mtx_plain);
    cnd_init(&c11_changed);
    for (intptr_t i = CREW - 1; i >= 0; i--)
        CHECK(thrd_create(&threads[i], take_c11_turn, (void *)i) == thrd_success);
    for (int i = 0; i < CREW; i++)
        thrd_join(threads[i], NULL);
    CHECK(turn == CREW);
}

struct errand {
    pthread_mutex_t lock;
    pthread_cond_t finished;
    sem_t posted;
    bool is_done;
};

static void *finish_errand(void *argument)
{
    struct errand *errand = argument;
    pthread_mutex_lock(&errand->lock);
    errand->is_done = true;
    pthread_cond_signal(&errand->finished);
    pthread_mutex_unlock(&errand->lock);
    return NULL;
}

static void *post_errand(void *argument)
{
    sem_post(&((struct errand *)argument)->posted);
    return NULL;
}

/* A lock may be destroyed while the thread that released it is still in that call. */
static void destroy_at_once(void)
{
    for (int i = 0; i < 6; i++) {
        struct errand *errand = calloc(1, sizeof *errand);
        sem_init(&errand->posted, 0, 0);
        pthread_detach(start_thread(i % 2 ? finish_errand : post_errand, errand));
        if (i % 2 == 0)
            sem_wait(&errand->posted);
        pthread_mutex_lock(&errand->lock);
        while (i % 2 && !errand->is_done)
            pthread_cond_wait(&errand->finished, &errand->lock);
        pthread_mutex_unlock(&errand->lock);
        pthread_cond_destroy(&errand->finished);
        memset(errand, 1, sizeof *errand);
        USE(errand);
        free(errand);
    }
}

int main(void)
{
    use_mutex(PTHREAD_MUTEX_NORMAL, PTHREAD_PRIO_NONE);
    use_mutex(PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_NONE);
    use_mutex(PTHREAD_MUTEX_ERRORCHECK, PTHREAD_PRIO_INHERIT);
    use_robust_mutex();
    in_threads(CREW, read_or_write);
    in_threads(CREW, take_turns);
    cancel_a_wait();
    pthread_barrier_init(&barrier, NULL, CREW);
    in_threads(CREW, work_in_phases);
    for (int i = 0; i < CREW; i++)
        sem_init(&semaphores[i], 0, i == 0);
    in_threads(CREW, pass_token);
    pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE);
    in_threads(CREW, lock_spinning);
    in_threads(CREW, use_own_data);
    use_c11();
    destroy_at_once();
}
