/* Raw futexes: FUTEX_WAKE_OP changes a word and wakes by its old value; a waiter is requeued. */
#include "support.h"
#include <linux/futex.h>

static volatile int first, second;

static long futex(volatile int *word, int operation, int value, long extra, int third)
{
    return syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, extra, &second, third);
}

static long wake_op(int operation, int operand, int comparison, int against)
{
    return futex(&first, FUTEX_WAKE_OP, 0, 1, FUTEX_OP(operation, operand, comparison, against));
}

static void *wait_on_first(void *unused)
{
    CHECK(futex(&first, FUTEX_WAIT, 0, 0, 0) == 0);
    return (void *)(long)second;
}

int main(void)
{
    CHECK(wake_op(FUTEX_OP_SET, 12, FUTEX_OP_CMP_EQ, 0) == 0 && second == 12);
    CHECK(wake_op(FUTEX_OP_ADD, -2, FUTEX_OP_CMP_EQ, 0) == 0 && second == 10);
    CHECK(wake_op(FUTEX_OP_ANDN, 2, FUTEX_OP_CMP_EQ, 0) == 0 && second == 8);
    CHECK(wake_op(FUTEX_OP_XOR, 9, FUTEX_OP_CMP_EQ, 0) == 0 && second == 1);
    CHECK(wake_op((FUTEX_OP_OR | FUTEX_OP_OPARG_SHIFT), 4, FUTEX_OP_CMP_EQ, 0) == 0 && second == 17);
    CHECK_FAILS(futex(&first, FUTEX_WAIT, 1, 0, 0), EAGAIN);
    CHECK_FAILS(futex(&first, FUTEX_WAIT, 0, (long)&(struct timespec){0, 1000}, 0), ETIMEDOUT);

    long attempts = 0;
    pthread_t waiter = start_thread(wait_on_first, NULL);
    while (futex(&first, FUTEX_CMP_REQUEUE, 0, 1, 0) != 1)
        attempts++;
    CHECK(wake_op(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_GT, 17) == 0);
    CHECK(wake_op(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_GT, 17) == 1);
    CHECK(join_thread(waiter) == (void *)19);
    SAY("%d requeued after %ld attempts", getpid(), attempts);
    return 0;
}
