/* Changes to a file show through its mappings, except in private pages already written. */
#pragma once
#include "support.h"

static sigjmp_buf after_bus_error;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    siglongjmp(after_bus_error, 1);
}

static bool is_past_end(const volatile char *address)
{
    if (sigsetjmp(after_bus_error, 1))
        return true;
    (void)*address;
    return false;
}

static int file;
static char mark;

static void overwrite(void) { CHECK(pwrite(file, &mark, 1, 10) == 1); }
static void append(void) { CHECK(writev(file, &(struct iovec){&mark, 1}, 1) == 1); }
static void extend(void) { CHECK(pwrite(file, &mark, 1, 2 * PAGE) == 1); }
static void shorten(void) { CHECK(ftruncate(file, 5) == 0); }
static void regrow(void) { CHECK(ftruncate(file, 3 * PAGE) == 0); }

/* `perform` carries out each change, and returns once it is complete. */
static void watch_changes(void (*perform)(void (*change)(void)))
{
    file = scratch_file();
    mark = 'A' + entropy() % 26;
    handle(SIGBUS, on_bus_error, 0);
    CHECK(write(file, "0123456789abcdef", 16) == 16);
    volatile char *shared = mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, file, 0);
    volatile char *private = mmap(NULL, 3 * PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    volatile char *copied = mmap(NULL, PAGE, RW, MAP_PRIVATE, file, 0);
    copied[0] = '!';
    CHECK(shared[10] == 'a' && private[10] == 'a' && is_past_end(shared + PAGE));
    perform(overwrite);
    CHECK(shared[10] == mark && private[10] == mark && copied[10] == 'a');
    perform(append);
    CHECK(shared[16] == mark && private[16] == mark && copied[16] == 0);
    perform(extend);
    CHECK(shared[PAGE] == 0 && shared[2 * PAGE] == mark && private[2 * PAGE] == mark);
    perform(shorten);
    CHECK(shared[4] == '4' && shared[10] == 0 && private[10] == 0 && copied[10] == 'a');
    CHECK(is_past_end(shared + 2 * PAGE) && is_past_end(private + PAGE));
    perform(regrow);
    CHECK(shared[2 * PAGE] == 0 && private[2 * PAGE] == 0);
    SAY("mark %c at %p", mark, (void *)shared);
}
