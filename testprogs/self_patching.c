/* Code that patches its very next instruction, keeps data on its own page, and is rewritten by
 * the kernel, by a forked child and by another thread. */
#include "support.h"

extern const char patch_next[], count_in_place[], wait_for_patch[], templates_end[];
ASSEMBLY("patch_next: mov %edi, 1f+1(%rip)\n"
         "1: mov $0, %eax; ret\n"
         "count_in_place: incl 1f(%rip); dec %edi; jnz count_in_place; mov 1f(%rip), %eax; ret\n"
         "1: .long 0\n"
         "wait_for_patch: mov $0, %al; test %al, %al; jz wait_for_patch; movzbl %al, %eax; ret\n"
         "templates_end:");

static char *page;

static int call_copy(const char *template, int argument)
{
    return ((int (*)(int))(page + (template - patch_next)))(argument);
}

static void *patch_the_loop(void *unused)
{
    usleep(2000);
    __atomic_store_n(page + (wait_for_patch - patch_next) + 1, 99, __ATOMIC_SEQ_CST);
    return NULL;
}

int main(void)
{
    int value = entropy() % 100000, channel[2];
    page = memcpy(map_pages(2, RWX), patch_next, templates_end - patch_next);
    for (int i = 0; i < 100; i++)
        CHECK(call_copy(patch_next, value + i) == value + i);
    CHECK(call_copy(count_in_place, 200) == 200);

    /* This function's immediate lies on the page after its opcode. */
    int_function straddling = emit_constant(page + PAGE - 1, 1);
    CHECK(straddling() == 1 && pipe(channel) == 0 && write(channel[1], &value, 4) == 4);
    CHECK(read(channel[0], page + PAGE, 4) == 4 && straddling() == value);

    pid_t child = checked_fork();
    if (child == 0)
        _exit(emit_constant(page + PAGE - 1, 7)());
    CHECK(reap(child) == W_EXITCODE(7, 0) && straddling() == value);

    pthread_t patcher = start_thread(patch_the_loop, NULL);
    CHECK(call_copy(wait_for_patch, 0) == 99);
    join_thread(patcher);
    SAY("value %d", value);
    return 0;
}
