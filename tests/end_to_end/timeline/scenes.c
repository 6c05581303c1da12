/* Short programs for moving about in. The argument chooses one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noipa))
#define RWX (PROT_READ | PROT_WRITE | PROT_EXEC)

/* What the tests watch. It has whole pages, so that a mapping can replace it. */
volatile unsigned char arena[8 << 20] __attribute__((aligned(4096)));
unsigned char code[4096] __attribute__((aligned(4096)));

NOINLINE void mark(long value) { arena[value & 7] += 1; }

static void *worker(void *number) {
    for (int i = 0; i < 25; i++) {
        mark(i);
        arena[64 + (long)number * 8 + i % 8] = arena[0] + i;
        __atomic_fetch_add(&arena[128], 1, __ATOMIC_SEQ_CST);
        if (i % 4 == 0) usleep(100);
    }
    return NULL;
}

static void threads(void) {
    pthread_t others[2];
    for (long i = 0; i < 2; i++) pthread_create(&others[i], NULL, worker, (void *)i);
    worker((void *)2);
    for (int i = 0; i < 2; i++) pthread_join(others[i], NULL);
}

static void on_signal(int number) { mark(number); }

static void on_fault(int number) {
    mark(number);
    mprotect(code, 4096, RWX);
}

static void signals(void) {
    signal(SIGUSR1, on_signal);
    signal(SIGSEGV, on_fault);
    for (int i = 0; i < 3; i++) {
        raise(SIGUSR1);
        /* It faults before the first iteration. */
        mprotect(code, 4096, PROT_NONE);
        void *to = (void *)arena + 16 * i, *from = code;
        long count = 5;
        asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
        code[i] = i + 1;
    }
}

static void strings(void) {
    for (long i = 0; i < 4; i++) {
        void *to = (void *)arena + 3 * i, *from;
        long count = 40 * i;
        asm volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(i) : "memory");
        to = (void *)arena + 245, from = (void *)arena + 100 + i, count = 12;
        asm volatile("std; rep movsq; cld" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
        to = (void *)arena, count = 200;
        asm volatile("repne scasb" : "+D"(to), "+c"(count) : "a"(0) : "memory", "cc");
        mark(i);
    }
}

static void calls(void) {
    int ends[2];
    pipe(ends);
    for (int i = 0; i < 5; i++) {
        write(ends[1], "some twenty bytes..." + i, 15);
        read(ends[0], (void *)arena + 40 * i, 15);
        write(1, (void *)arena + 40 * i, 4);
        mark(__builtin_ia32_rdtsc());
    }
    madvise((void *)arena, 4096, MADV_DONTNEED);
    mark(0);
}

static void shared(void) {
    mmap((void *)arena, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (int i = 1; i < 4; i++) {
        if (fork() == 0) {
            arena[100] = i;
            _exit(0);
        }
        wait(NULL);
        mark(arena[100]);
    }
}

static void rewritten(void) {
    mprotect(code, 4096, RWX);
    for (int i = 0; i < 6; i++) {
        /* mov al, i; then i nops; then ret */
        memset(code, 0x90, 16);
        code[0] = 0xb0, code[1] = i, code[2 + i] = 0xc3;
        asm volatile("" : : : "memory");
        mark(((unsigned char (*)(void))code)());
    }
}

static void children(void) {
    for (int i = 0; i < 2; i++) {
        if (vfork() == 0) {
            mark(i);
            if (i) execl("/bin/true", "true", NULL);
            _exit(0);
        }
        wait(NULL);
    }
    if (fork() == 0) {
        strings();
        _exit(0);
    }
    wait(NULL);
    mark(5);
}

/* The kernel writes the child's id as it starts, and clears it as it ends. */
static void ids(void) {
    int flags = CLONE_VM | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD;
    asm volatile("mov %2, %%r10; syscall; test %%eax, %%eax; jnz 1f\n"
                 "xor %%edi, %%edi; mov $60, %%eax; syscall; 1:"
                 : "+a"((long){56}), "+D"(flags) : "d"(arena), "S"(0) : "rcx", "r10", "r11", "memory");
    wait(NULL);
}

static void crash(void) {
    for (int i = 0; i < 10; i++) mark(i);
    void (*volatile nowhere)(void) = NULL;
    nowhere();
}

static void loads(void) {
    for (int i = 0; i < 2; i++) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        double (*function)(double) = dlsym(library, "cbrt");
        mark((long)function);
        function(8);
        dlclose(library);
    }
}

static void far_apart(void) {
    arena[5 << 20] = 1;
    mark(arena[3 << 20]);
    arena[5 << 20] = 1;
}

static void lengthy(void) {
    for (long i = 0; i < 30000000; i++) mark(i);
}

static void endless(void) {
    write(1, "begun\n", 6);
    for (long i = 0;; i++) mark(usleep(1000));
}

int main(int count, char **arguments) {
#define SCENE(name) if (strcmp(arguments[1], #name) == 0) name();
    SCENE(threads) SCENE(signals) SCENE(strings) SCENE(calls) SCENE(shared) SCENE(rewritten)
    SCENE(children) SCENE(crash) SCENE(loads) SCENE(far_apart) SCENE(lengthy) SCENE(endless)
    SCENE(ids)
}
