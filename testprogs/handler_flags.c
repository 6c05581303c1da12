/* SA_NODEFER, SA_RESETHAND, sa_mask, and the order of signals unblocked together. */
/* expect: signal 10 */
#include "support.h"

static char story[32];
static volatile int length, raises_left;

static void reenter(int number, siginfo_t *info, void *context)
{
    story[length++] = '(';
    if (raises_left-- > 0)
        raise(number);
    story[length++] = ')';
}

static void note(int number, siginfo_t *info, void *context)
{
    story[length++] = number == SIGUSR1 ? '1' : '2';
}

static void raise_masked(int number)
{
    raise(SIGUSR2);
    story[length++] = is_pending(SIGUSR2) ? 'p' : '?';
}

static bool story_was(const char *expected)
{
    story[length] = 0;
    length = 0;
    return strcmp(story, expected) == 0;
}

int main(void)
{
    raises_left = 2;
    handle(SIGUSR1, reenter, 0);
    CHECK(raise(SIGUSR1) == 0 && story_was("()()()"));
    raises_left = 2;
    handle(SIGUSR1, reenter, SA_NODEFER);
    CHECK(raise(SIGUSR1) == 0 && story_was("((()))"));

    handle(SIGUSR2, note, 0);
    struct sigaction action = {.sa_handler = raise_masked, .sa_mask = only(SIGUSR2)};
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0 && story_was("p2"));

    /* Both frames are built before either handler starts, so the later one runs first. */
    sigset_t both = only(SIGUSR1);
    sigaddset(&both, SIGUSR2);
    handle(SIGUSR1, note, SA_RESETHAND);
    sigprocmask(SIG_BLOCK, &both, NULL);
    CHECK(raise(SIGUSR2) == 0 && raise(SIGUSR1) == 0 && raise(SIGUSR2) == 0);
    CHECK(sigprocmask(SIG_UNBLOCK, &both, NULL) == 0 && story_was("21"));
    CHECK(sigaction(SIGUSR1, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    CHECK_FAILS(sigaction(SIGKILL, &action, NULL), EINVAL);
    SAY("%d is about to die", getpid());
    raise(SIGUSR1);
    return 1;
}
