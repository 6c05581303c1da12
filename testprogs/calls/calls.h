/* For programs that exercise rows of the system call table under the recorder's audit.
 *
 * They go round the C library, which would choose other calls. Outputs go to marked memory, since
 * the audit cannot see a byte that is written with the value that it had. */
#pragma once
#include "../support.h"
#include <sys/ioctl.h>

/* Calls that are newer than some installed headers, by number. */
enum {
    NR_cachestat = 451, NR_fchmodat2, NR_futex_wake = 454, NR_futex_wait, NR_futex_requeue,
    NR_statmount, NR_listmount, NR_lsm_get_self_attr, NR_lsm_set_self_attr, NR_lsm_list_modules,
    NR_setxattrat = 463, NR_getxattrat, NR_listxattrat, NR_removexattrat, NR_open_tree_attr,
    NR_file_getattr, NR_file_setattr, NR_listns, NR_rseq_slice_yield, NR_fchroot,
};

enum { MARK = 0xa5, ROOM = 2 * PAGE, ROOMS = 12 };

/* The result and error of every call, which a replay must arrive at too. */
static uint64_t history;

static inline long noted(long result)
{
    history = history * 31 + (result == -1 ? errno : result);
    return result;
}

static inline long succeeded(long result, int line, const char *call)
{
    if (noted(result) == -1)
        err(1, "line %d: %s", line, call);
    return result;
}

/* A narrower argument would leave the upper half of its register undefined. */
#define WIDE(a, b, c, d, e, f, g, ...) \
    a, (long)(b), (long)(c), (long)(d), (long)(e), (long)(f), (long)(g)
#define RAW(...) syscall(WIDE(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
/* A call that any Linux allows, one that depends on the kernel or the user, and one that fails. */
#define MUST(name, ...) succeeded(RAW(SYS_##name __VA_OPT__(, __VA_ARGS__)), __LINE__, #name)
#define MAY(name, ...) noted(RAW(SYS_##name __VA_OPT__(, __VA_ARGS__)))
#define MAY_NEW(name, ...) noted(RAW(NR_##name __VA_OPT__(, __VA_ARGS__)))
#define FAILS(error, name, ...) CHECK_FAILS(MAY(name __VA_OPT__(, __VA_ARGS__)), error)

/* Marked memory, which stays valid for the next `ROOMS - 1` requests. */
static inline void *marked(void)
{
    static _Alignas(PAGE) char rooms[ROOMS][ROOM];
    static int next;
    return memset(rooms[next++ % ROOMS], MARK, ROOM);
}

#define OUT marked()
/* Marked memory that begins with a value, as in `WITH(int, 4)`. */
#define WITH(type, ...) ((type *)memcpy(marked(), &(type){__VA_ARGS__}, sizeof(type)))
#define INT(value) WITH(int, value)
#define LONGS(...) \
    ((long *)memcpy(marked(), (long[]){__VA_ARGS__}, sizeof((long[]){__VA_ARGS__})))
#define ZEROS(size) memset(marked(), 0, size)

/* Makes these requests, each with marked memory. */
#define QUERY(fd, ...) \
    for (unsigned long list[] = {__VA_ARGS__}, at = 0; at < COUNT(list); at++) \
        MAY(ioctl, fd, list[at], OUT)

/* Reads a setting, and sets it to what it is. */
static inline void keep_setting(int fd, unsigned long get, unsigned long set)
{
    void *value = OUT;
    if (MAY(ioctl, fd, get, value) == 0)
        MAY(ioctl, fd, set, value);
}

/* Runs `body` in a child, so that what it changes of the process does not last. */
static inline void in_child(void (*body)(void))
{
    pid_t child = checked_fork();
    if (child == 0) {
        body();
        _exit(0);
    }
    CHECK(reap(child) == 0);
}

static void exercise(void);

/* Works in a new folder. With an argument there is a second thread, and so the recorder gives calls
 * that may block copies of their buffers. */
int main(int count, char **arguments)
{
    char folder[] = "calls-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    if (count > 1) {
        sigset_t all, old;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &old);
        start_thread(sleep_forever, NULL);
        pthread_sigmask(SIG_SETMASK, &old, NULL);
    }
    exercise();
    SAY("history %016lx", history);
    return 0;
}
