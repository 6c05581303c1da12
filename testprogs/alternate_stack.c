/* What sigaltstack reports on and off the stack, with and without SS_AUTODISARM. */
#include "support.h"

#define AUTODISARM ((int)(1u << 31))

static stack_t installed;
static char *volatile frames[2];

static bool is_on_it(const char *address)
{
    return (size_t)(address - (char *)installed.ss_sp) < installed.ss_size;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    stack_t now, *saved = &((ucontext_t *)context)->uc_stack;
    frames[number == SIGUSR2] = __builtin_frame_address(0);
    CHECK(sigaltstack(NULL, &now) == 0);
    if (installed.ss_flags == AUTODISARM) {
        CHECK(now.ss_flags == SS_DISABLE);
    } else {
        CHECK(now.ss_flags == SS_ONSTACK && now.ss_sp == installed.ss_sp);
        CHECK_FAILS(sigaltstack(&installed, NULL), EPERM);
    }
    if (number == SIGUSR1) {
        CHECK(saved->ss_sp == installed.ss_sp && saved->ss_size == installed.ss_size);
        CHECK(is_on_it(context) && is_on_it((char *)info) && raise(SIGUSR2) == 0);
    }
}

static void *expect_none(void *unused)
{
    stack_t now;
    CHECK(sigaltstack(NULL, &now) == 0 && now.ss_flags == SS_DISABLE);
    return NULL;
}

int main(void)
{
    expect_none(NULL);
    handle(SIGUSR1, on_signal, SA_ONSTACK);
    handle(SIGUSR2, on_signal, SA_ONSTACK);
    for (int round = 0; round < 2; round++) {
        stack_t now;
        installed = use_alternate_stack(round ? AUTODISARM : 0);
        CHECK(raise(SIGUSR1) == 0);
        CHECK(is_on_it(frames[0]) && is_on_it(frames[1]) && frames[1] < frames[0]);
        CHECK(sigaltstack(NULL, &now) == 0 && now.ss_flags == installed.ss_flags);
        CHECK(now.ss_sp == installed.ss_sp);
        join_thread(start_thread(expect_none, NULL));
        SAY("frames %p %p", frames[0], frames[1]);
    }
    CHECK_FAILS(sigaltstack(&(stack_t){installed.ss_sp, 0, 16}, NULL), ENOMEM);
    CHECK_FAILS(sigaltstack(&(stack_t){installed.ss_sp, 0x40, 32 * PAGE}, NULL), EINVAL);
    return 0;
}
