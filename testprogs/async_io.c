/* Linux's asynchronous I/O, whose reads can fill memory after their call has returned. */
#include "support.h"
#include <linux/aio_abi.h>

enum { BLOCKS = 8 };
static aio_context_t context;

static void submit(int count, struct iocb *requests)
{
    struct iocb *list[BLOCKS];
    for (int i = 0; i < count; i++)
        list[i] = &requests[i];
    CHECK(syscall(SYS_io_submit, context, count, list) == count);
}

static void collect(int number, int count, long each)
{
    struct io_event events[BLOCKS];
    CHECK(syscall(number, context, count, BLOCKS, events, NULL, NULL) == count);
    for (int i = 0; i < count; i++)
        CHECK(events[i].res == each && ((struct iocb *)events[i].obj)->aio_key == 0);
}

static void *transfer(void *unused)
{
    int file = scratch_file();
    /* Where the file system allows this, the transfers really are asynchronous. */
    fcntl(file, F_SETFL, O_DIRECT);
    char *written = map_pages(BLOCKS, RW), *read = map_pages(BLOCKS, RW);
    CHECK(getrandom(written, BLOCKS * PAGE, 0) == BLOCKS * PAGE && ftruncate(file, BLOCKS * PAGE) == 0);
    char *view = mmap(NULL, BLOCKS * PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    struct iocb requests[BLOCKS];
    struct iovec parts[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        requests[i] = (struct iocb){.aio_key = 7, .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = file,
            .aio_buf = (uintptr_t)written + i * PAGE, .aio_nbytes = PAGE, .aio_offset = i * PAGE};
    submit(BLOCKS, requests);
    collect(SYS_io_getevents, BLOCKS, PAGE);
    CHECK(memcmp(view, written, BLOCKS * PAGE) == 0);

    for (int i = 0; i < BLOCKS; i++) {
        parts[i] = (struct iovec){read + i * PAGE, PAGE};
        requests[i].aio_lio_opcode = i % 2 ? IOCB_CMD_PREADV : IOCB_CMD_PREAD;
        requests[i].aio_buf = i % 2 ? (uintptr_t)&parts[i] : (uintptr_t)parts[i].iov_base;
        requests[i].aio_nbytes = i % 2 ? 1 : PAGE;
    }
    submit(BLOCKS, requests);
    collect(SYS_io_pgetevents, BLOCKS, PAGE);
    CHECK(memcmp(read, written, BLOCKS * PAGE) == 0);
    SAY("%016lx", digest(read, BLOCKS * PAGE));
    return NULL;
}

int main(void)
{
    if (syscall(SYS_io_setup, BLOCKS, &context) != 0) {
        SAY("this kernel offers no asynchronous I/O: errno %d", errno);
        /* Nor may a recorder take away what the kernel has. */
        return errno == ENOSYS && access("/proc/sys/fs/aio-nr", F_OK) == 0;
    }
    transfer(NULL);
    join_thread(start_thread(transfer, NULL));

    /* A poll stays pending, and its event can be taken straight from the ring. */
    int ends[2];
    CHECK(pipe(ends) == 0);
    volatile unsigned *head = (unsigned *)context + 2, *tail = head + 1;
    struct iocb wait = {.aio_data = 42, .aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = ends[0], .aio_buf = POLLIN};
    struct iocb *list[] = {&wait, NULL};
    CHECK(syscall(SYS_io_submit, context, 2, list) == 1 && *head == *tail);
    CHECK_FAILS(syscall(SYS_io_submit, context, 1, list + 1), EFAULT);
    CHECK(write(ends[1], "", 1) == 1);
    while (*head == *tail)
        sched_yield();
    CHECK(((struct io_event *)context)[1 + *head].data == 42);

    CHECK(syscall(SYS_io_destroy, context) == 0);
    CHECK_FAILS(msync((void *)context, PAGE, MS_ASYNC), ENOMEM);
    CHECK_FAILS(syscall(SYS_io_submit, context, 1, list), EINVAL);
    return 0;
}
