/* A long-lived server, for the tests of snapshots: `server MILLISECONDS [crash|hang|deadlock]`.
 *
 * It prints a numbered line for each request, and makes threads, processes and mapped files come
 * and go. One thread and one child wait throughout, and another thread does so within a signal
 * handler. It also checks that snapshots do not show. */
#include "../support.h"
#include <spawn.h>
#include <sys/prctl.h>

enum { SLOTS = 1 << 16, STILL_PAGES = 512 };

struct session {
    char name[16];
    long *uses;
};

static long table[SLOTS], total, divisor;
static struct session *session;
static int release[2], sigchlds, children;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long unguarded;

static void count_child(int number, siginfo_t *info, void *context)
{
    CHECK(info->si_code == CLD_EXITED);
    sigchlds++;
}

static void wait_for_release(void)
{
    char byte;
    /* Upper halves that only this thread has, and that it checks once it is woken. */
    uint64_t before[4] = {entropy(), 2, 3, entropy()}, after[4];
    long result = SYS_read;
    __asm__ volatile("vmovdqu %[before], %%ymm9; syscall; vmovdqu %%ymm9, %[after]; vzeroupper"
                     : "+a"(result), [after] "=m"(after)
                     : "D"((long)release[0]), "S"(&byte), "d"(1L), [before] "m"(before)
                     : "rcx", "r11", "xmm9", "memory"); /* WAITS */
    CHECK(result == 0 && memcmp(before, after, sizeof after) == 0);
}

static void wait_in_handler(int number, siginfo_t *info, void *context)
{
    wait_for_release();
}

static void *sleeper(void *uses_handler)
{
    prctl(PR_SET_NAME, uses_handler ? "in-handler" : "sleeper");
    if (uses_handler)
        raise(SIGUSR1);
    else
        wait_for_release();
    return NULL;
}

static pthread_mutex_t crossed[] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t halfway;

static void *cross(void *first)
{
    pthread_mutex_lock(&crossed[(long)first]);
    pthread_barrier_wait(&halfway);
    pthread_mutex_lock(&crossed[!first]); /* CROSSES */
    return NULL;
}

static void *worker(void *request)
{
    pthread_mutex_lock(&lock);
    total += (long)request;
    pthread_mutex_unlock(&lock);
    unguarded++; /* WORKER RACES */
    return NULL;
}

static void use_a_file(long request)
{
    int fd = scratch_file();
    CHECK(write(fd, &request, sizeof request) == sizeof request);
    long *mapped = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(mapped != MAP_FAILED && *mapped == request && munmap(mapped, PAGE) == 0);
    close(fd);
}

static void use_a_child(long request)
{
    pid_t child;
    int status;
    if (request % 32 == 0) {
        CHECK(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, NULL) == 0);
    } else if ((child = fork()) == 0) {
        _exit(table[request % SLOTS] == 0);
    }
    CHECK(wait(&status) == child && status == 0);
    children++;
}

static void serve(long request)
{
    pthread_t helper = start_thread(worker, (void *)request);
    unguarded++; /* SERVER RACES */
    table[request % SLOTS] = entropy() | 1;
    for (int i = 0; i < 2000; i++)
        table[(request * 7919 + i * 613) % SLOTS] += 2 * i;
    pthread_join(helper, NULL);
    ++*session->uses; /* CRASHES */
    if (request % 8 == 0)
        use_a_file(request);
    if (request % 16 == 0)
        use_a_child(request);
    SAY("request %ld at %ld: %lx", request, nanoseconds() / 1000000, table[request % SLOTS]);
    usleep(1000);
}

int main(int count, char **arguments)
{
    long end = nanoseconds() + atol(arguments[1]) * 1000000, uses = 0;
    const char *ending = count > 2 ? arguments[2] : "";
    CHECK(pipe2(release, O_CLOEXEC) == 0);
    handle(SIGUSR1, wait_in_handler, 0);
    handle(SIGCHLD, count_child, SA_RESTART);
    char *still = map_pages(STILL_PAGES, RW), *secret = map_pages(2, RW);
    for (int i = 0; i < STILL_PAGES * PAGE; i += 256)
        CHECK(getrandom(still + i, 256, 0) == 256);
    uint64_t sum = digest(still, STILL_PAGES * PAGE);
    secret[0] = secret[PAGE] = 7;
    CHECK(madvise(secret, PAGE, MADV_WIPEONFORK) == 0);
    CHECK(madvise(secret + PAGE, PAGE, MADV_DONTFORK) == 0);
    CHECK(mprotect(still, PAGE, PROT_NONE) == 0);
    session = malloc(sizeof *session);
    session->uses = &uses;
    divisor = count + 4; /* EARLY */

    pid_t idler = fork();
    if (idler == 0) {
        close(release[1]);
        wait_for_release();
        SAY("the idle child saw %d", secret[0]);
        _exit(0);
    }
    change_mask(SIG_BLOCK, SIGCHLD);
    pthread_t sleepers[] = {start_thread(sleeper, NULL), start_thread(sleeper, &uses)};
    pthread_barrier_init(&halfway, NULL, COUNT(crossed));
    for (long i = 0; i < COUNT(crossed) && strcmp(ending, "deadlock") == 0; i++)
        start_thread(cross, (void *)i);
    change_mask(SIG_UNBLOCK, SIGCHLD);

    long request = 0;
    while (nanoseconds() < end)
        serve(++request);
    if (strcmp(ending, "crash") == 0) {
        for (int i = 0; i < divisor * 3; i++)
            ((volatile char *)session)[i] = 'A'; /* CORRUPTS */
        serve(++request);
    } else if (strcmp(ending, "hang") == 0) {
        pthread_join(sleepers[0], NULL); /* HANGS */
    }

    close(release[1]);
    for (int i = 0; i < COUNT(sleepers); i++)
        pthread_join(sleepers[i], NULL);
    CHECK(wait(NULL) == idler);
    CHECK_FAILS(wait(NULL), ECHILD);
    CHECK(sigchlds <= children + 1);
    CHECK(mprotect(still, PAGE, RW) == 0 && digest(still, STILL_PAGES * PAGE) == sum);
    if (fork() == 0)
        _exit(secret[0] != 0 || msync(secret + PAGE, PAGE, MS_ASYNC) == 0);
    int status;
    CHECK(wait(&status) > 0 && status == 0 && secret[0] + secret[PAGE] == 14);
    SAY("done: %ld", total);
}
