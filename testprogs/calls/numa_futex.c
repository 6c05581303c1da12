/* Each call names a futex beside which the kernel would write the number of a node. */
#include "calls.h"

static void exercise(void)
{
    enum { FLAGS = 2 /* FUTEX2_SIZE_U32 */ | 4 /* FUTEX2_NUMA */ };
    MAY_NEW(futex_wake, LONGS(-1), 1, 1, FLAGS);
    MAY_NEW(futex_wait, LONGS(-1), 0, 1, FLAGS);
    long first = (long)LONGS(-1), second = (long)LONGS(-1);
    MAY(futex_waitv, LONGS(0, first, 2, 0, second, FLAGS), 2);
    MAY_NEW(futex_requeue, LONGS(0, first, 2, 0, second, FLAGS), 0, 1, 1);
}
