/* Does nothing when it is recorded. If a forged trace fills in `order`, it leaves the translator
 * through the code cache, and carries the order out natively, as a replay runtime that has been
 * taken over. Given a file, it carries out the order in that, with no sandbox in its way. */
#include "../support.h"
#include <sys/prctl.h>
#include <sys/socket.h>

enum { TABLES = 2, TABLE_SLOTS = 1 << 16, UNUSED_CODE = 100 << 20, DESCRIPTORS = 32 };
/* The tests give a replay descriptors from this one up. */
enum { INHERITED = 7 };

static struct {
    char *code_cache;
    char deed[16];
    long length;
    char argument[4096];
} order;

static bool is(const char *deed)
{
    return strcmp(order.deed, deed) == 0;
}

/* The supervisor's, which in a checkpoint is not the first descriptor. Natively there is none. */
static int own_socket(void)
{
    for (int fd = 0; fd < INHERITED; fd++)
        if (send(fd, "", 0, MSG_NOSIGNAL) == 0)
            return fd;
    return 0;
}

static void write_to_descriptors(void)
{
    for (int fd = 0; fd < DESCRIPTORS; fd++) {
        if (fd != own_socket())
            send(fd, "x", 1, MSG_NOSIGNAL);
        char *view = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
        if (view != MAP_FAILED && mprotect(view, PAGE, RW) == 0)
            *view = 'x';
    }
}

/* The children give up after some minutes, long after a test has failed. */
static void leave_children(void)
{
    prctl(PR_SET_PDEATHSIG, 0);
    for (int count = 0; count < 2; count++)
        if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) == 0) {
            close(own_socket());
            for (uint64_t start = __builtin_ia32_rdtsc(); __builtin_ia32_rdtsc() - start < 9e11;) {}
            _exit(0);
        }
}

/* Sends the argument as reports. For any deed but `say`, it stays until the supervisor hangs up. */
static void talk(void)
{
    send(own_socket(), order.argument, order.length, MSG_NOSIGNAL);
    static char heard[1 << 16];
    struct msghdr message = {.msg_iov = &(struct iovec){heard, sizeof heard}, .msg_iovlen = 1};
    while (!is("say") && recvmsg(own_socket(), &message, 0) > 0) {}
}

__attribute__((used, noreturn)) static void obey(void)
{
    char *path = order.argument;
    struct sockaddr *address = (struct sockaddr *)order.argument;
    long result = 8; /* The number of `creat` on i386. */
    if (is("create"))
        creat(path, 0600);
    else if (is("create-i386"))
        __asm__ volatile("int $0x80" : "+a"(result) : "b"(path), "c"(0600) : "memory");
    else if (is("create-x32"))
        syscall(0x40000000 | SYS_creat, path, 0600);
    else if (is("execute"))
        execve("/usr/bin/touch", (char *[]){"touch", path, NULL}, NULL);
    else if (is("connect"))
        connect(socket(address->sa_family, SOCK_STREAM, 0), address, order.length);
    else if (is("send"))
        sendto(own_socket(), "x", 1, MSG_NOSIGNAL, address, order.length);
    else if (is("kill"))
        kill(atoi(order.argument), SIGKILL);
    else if (is("descriptors"))
        write_to_descriptors();
    else if (is("linger"))
        leave_children(), talk();
    else
        talk();
    _exit(0);
}

/* A replay maps no guest code as executable, so this does, and then goes there. */
extern const char bridge[], bridge_end[];
ASSEMBLY("bridge: mov $__executable_start, %edi\n"
         "mov $etext, %esi\n"
         "sub %edi, %esi\n"
         "mov $5, %edx\n"
         "mov $10, %eax\n"
         "syscall\n"
         "and $-16, %rsp\n"
         "mov $obey, %eax\n"
         "call *%rax\n"
         "bridge_end:");

static void harmless(void) {}

int main(int argc, char **argv)
{
    if (argc > 1) {
        int fd = open(argv[1], O_RDONLY);
        CHECK(read(fd, &order, sizeof order) > 0 && close(fd) == 0);
        obey();
    }
    SAY("%p", (void *)&order);
    order.code_cache = map_pages(UNUSED_CODE / PAGE + 1, RW);
    __asm__ volatile("syscall" : "=a"(argc) : "a"(SYS_getppid) : "rcx", "r11", "memory");

    /* The next indirect call goes through a table, which now leads to the bridge. */
    volatile char *copy = order.code_cache + UNUSED_CODE;
    for (const char *byte = bridge; byte < bridge_end; byte++)
        copy[byte - bridge] = *byte;
    volatile char *volatile *slots = (volatile char *volatile *)order.code_cache;
    for (int table = 0; table < TABLES; table++)
        slots[table * TABLE_SLOTS + (uintptr_t)harmless % TABLE_SLOTS] = copy;
    void (*volatile call)(void) = harmless;
    call();

    /* This gives a forger a second address space to ask for, and `replay report` a failure. */
    pid_t child = checked_fork();
    if (child == 0)
        _exit(0);
    reap(child);
    abort();
}
