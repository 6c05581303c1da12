/* Children, identities, scheduling, modes and memory of the program's own processes. */
#include "calls.h"
#include <asm/prctl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/nsfs.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static void exit_alone(void)
{
    MUST(exit, 0);
}

static void replace_by_name(void)
{
    MUST(execve, "/bin/true", LONGS((long)"true", 0), LONGS(0));
}

static void replace_at(void)
{
    MUST(execveat, AT_FDCWD, "/bin/true", LONGS((long)"true", 0), LONGS(0));
}

static void children(void)
{
    if (MUST(fork) == 0)
        _exit(1);
    MUST(wait4, -1, OUT, 0, OUT);
    if (MUST(clone, CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | SIGCHLD, NULL, OUT, OUT) == 0)
        _exit(2);
    MUST(waitid, P_ALL, 0, OUT, WEXITED, OUT);
    if (vfork() == 0)
        _exit(3);
    MUST(wait4, -1, OUT);
    /* It clears the fields even when it fails. */
    FAILS(ECHILD, waitid, P_ALL, 0, OUT, WEXITED, OUT);
    in_child(exit_alone);
    in_child(replace_by_name);
    in_child(replace_at);

    pid_t child = checked_fork();
    if (child == 0)
        sleep_forever(NULL);
    int handle = MAY(pidfd_open, child);
    MAY(pidfd_getfd, handle, 0);
    MAY(kcmp, getpid(), child, 0, 0, 0);
    for (int kind = 1; kind <= 10; kind++)
        MAY(ioctl, handle, _IO(0xff, kind) /* PIDFD_GET_*_NAMESPACE */);
    for (int size = 64; size <= 256; size += 96)
        MAY(ioctl, handle, _IOC(3, 0xff, 11, size) /* PIDFD_GET_INFO */, LONGS(0xff));
    MUST(kill, child, SIGKILL);
    MAY(process_mrelease, handle);
    reap(child);
}

static void identities(void)
{
    MUST(getpid);
    MUST(gettid);
    MUST(getppid);
    MUST(getpgrp);
    MUST(getpgid, 0);
    MUST(getsid, 0);
    MUST(setsid);
    MUST(setuid, MUST(getuid));
    MUST(setgid, MUST(getgid));
    MUST(setreuid, -1, MUST(geteuid));
    MUST(setregid, -1, MUST(getegid));
    MUST(setresuid, -1, -1, -1);
    MUST(setresgid, -1, -1, -1);
    MUST(setfsuid, -1);
    MUST(setfsgid, -1);
    MUST(getresuid, OUT, OUT, OUT);
    MUST(getresgid, OUT, OUT, OUT);
    MAY(setgroups, 2, LONGS(1));
    MUST(getgroups, 0, OUT);
    MUST(getgroups, ROOM / 4, OUT);
    void *sets = OUT;
    MUST(capget, LONGS(_LINUX_CAPABILITY_VERSION_3), sets);
    MUST(capset, LONGS(_LINUX_CAPABILITY_VERSION_3), sets);
    /* The kernel answers with the version that it has. */
    FAILS(EINVAL, capset, LONGS(-1), sets);
    MAY_NEW(lsm_list_modules, OUT, INT(100));
    MAY_NEW(lsm_list_modules, OUT, INT(1));
    MAY_NEW(lsm_get_self_attr, 100 /* LSM_ATTR_CURRENT */, OUT, INT(ROOM));
}

static void scheduling(void)
{
    MUST(setpgid, 0, 0);
    MUST(sched_yield);
    MAY_NEW(rseq_slice_yield);
    MUST(setpriority, PRIO_PROCESS, 0, 20 - MUST(getpriority, PRIO_PROCESS, 0));
    MUST(sched_get_priority_max, SCHED_FIFO);
    MUST(sched_get_priority_min, SCHED_FIFO);
    MUST(sched_rr_get_interval, 0, OUT);
    void *setting = OUT;
    MUST(sched_getparam, 0, setting);
    MUST(sched_setparam, 0, setting);
    MUST(sched_setscheduler, 0, MUST(sched_getscheduler, 0), setting);
    setting = OUT;
    MUST(sched_setaffinity, 0, MUST(sched_getaffinity, 0, 1024, setting), setting);
    MUST(sched_getattr, 0, setting = OUT, 200);
    MAY(sched_setattr, 0, setting);
    FAILS(E2BIG, sched_setattr, 0, INT(1));
    MUST(getcpu, OUT, OUT, OUT);
    MAY(ioprio_set, 1, 0, MUST(ioprio_get, 1, 0));
    for (int resource = RLIMIT_NOFILE; resource <= RLIMIT_AS; resource += 2) {
        MUST(getrlimit, resource, setting = OUT);
        MUST(setrlimit, resource, setting);
        MUST(prlimit64, 0, resource, setting, OUT);
    }
    MUST(getrusage, RUSAGE_SELF, OUT);
    MUST(times, OUT);
    MUST(uname, OUT);
    MUST(sysinfo, OUT);
    MUST(getrandom, OUT, 300);
}

static void modes(void)
{
    int into_memory[] = {PR_GET_PDEATHSIG, PR_GET_NAME, PR_GET_TSC, PR_GET_CHILD_SUBREAPER,
                         PR_GET_TID_ADDRESS, PR_GET_UNALIGN, PR_GET_ENDIAN};
    for (int i = 0; i < COUNT(into_memory); i++)
        MAY(prctl, into_memory[i], OUT);
    int get_and_set[][2] = {
        {PR_GET_DUMPABLE, PR_SET_DUMPABLE}, {PR_GET_KEEPCAPS, PR_SET_KEEPCAPS},
        {PR_GET_TIMING, PR_SET_TIMING}, {PR_GET_SECUREBITS, PR_SET_SECUREBITS},
        {PR_GET_TIMERSLACK, PR_SET_TIMERSLACK}, {PR_GET_THP_DISABLE, PR_SET_THP_DISABLE},
        {PR_GET_IO_FLUSHER, PR_SET_IO_FLUSHER}, {68, 67} /* PR_*_MEMORY_MERGE */,
        {PR_MCE_KILL_GET, PR_MCE_KILL},
    };
    for (int i = 0; i < COUNT(get_and_set); i++) {
        long value = MAY(prctl, get_and_set[i][0]);
        MAY(prctl, get_and_set[i][1], get_and_set[i][1] == PR_MCE_KILL ? 0 : value);
    }
    int with_zeros[] = {
        PR_SET_PDEATHSIG, PR_GET_SECCOMP, PR_CAPBSET_READ, PR_CAPBSET_DROP, PR_SET_PTRACER,
        PR_TASK_PERF_EVENTS_DISABLE, PR_TASK_PERF_EVENTS_ENABLE, PR_SET_CHILD_SUBREAPER,
        PR_GET_NO_NEW_PRIVS, PR_GET_SPECULATION_CTRL, 66 /* PR_GET_MDWE */,
        77 /* PR_TIMER_CREATE_RESTORE_IDS */,
    };
    for (int i = 0; i < COUNT(with_zeros); i++)
        MAY(prctl, with_zeros[i]);
    MUST(prctl, PR_SET_NAME, "renamed");
    MUST(prctl, PR_SET_TSC, PR_TSC_ENABLE);
    MAY(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL);
    MAY(prctl, PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_ENABLE);
    MAY(prctl, 62 /* PR_SCHED_CORE */, 0, 0, 0, OUT);
    MAY(prctl, 78 /* PR_FUTEX_HASH */, 2);
    MAY(prctl, 0x41555856 /* PR_GET_AUXV */, OUT, ROOM);
    MAY(prctl, 0x41555856, OUT, 16);
    MAY(prctl, 0x53564d41 /* PR_SET_VMA */, 0, map_pages(1, RW), PAGE, "named");
    MAY(prctl, PR_SET_MM, PR_SET_MM_MAP_SIZE, OUT);
    MAY(prctl, PR_SET_MM, PR_SET_MM_ARG_START, program_invocation_name);

    long *base = OUT;
    MUST(arch_prctl, ARCH_GET_GS, base);
    MUST(arch_prctl, ARCH_SET_GS, *base);
    MUST(arch_prctl, ARCH_GET_FS, OUT);
    MAY(arch_prctl, ARCH_GET_CPUID);
    MAY(arch_prctl, 0x1021 /* ARCH_GET_XCOMP_SUPP */, OUT);
    MAY(arch_prctl, 0x1022 /* ARCH_GET_XCOMP_PERM */, OUT);
    MUST(personality, MUST(personality, 0xffffffff));
    MAY(modify_ldt, 0, OUT, 200);
    MAY(modify_ldt, 2, OUT, 200);
    MAY(iopl, 0);
    MAY(ioperm, 0, 1, 0);

    MUST(prctl, PR_SET_NO_NEW_PRIVS, 1);
    struct sock_fprog allow = {1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    MAY(seccomp, SECCOMP_GET_ACTION_AVAIL, 0, INT(SECCOMP_RET_ALLOW));
    MAY(seccomp, SECCOMP_GET_NOTIF_SIZES, 0, OUT);
    MAY(seccomp, SECCOMP_SET_MODE_FILTER, 0, &allow);
    MAY(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &allow);
    int rules = MAY(landlock_create_ruleset, LONGS(1), 8);
    MAY(landlock_add_rule, rules, 1, LONGS(1, MUST(open, ".", O_PATH)));
    MAY(landlock_restrict_self, rules);
}

static void memory(void)
{
    char *pages = (char *)MUST(mmap, NULL, 4 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    memset(pages, 1, 4 * PAGE);
    MUST(mprotect, pages, PAGE, RW);
    MAY(pkey_mprotect, pages, PAGE, RW, -1);
    MUST(madvise, pages, PAGE, MADV_DONTNEED);
    MUST(msync, pages, PAGE, MS_SYNC);
    MUST(mincore, pages, 3 * PAGE + 1, OUT);
    MAY(mlock, pages, PAGE);
    MAY(mlock2, pages, PAGE);
    MUST(munlock, pages, PAGE);
    MAY(membarrier, 0);
    MAY(mbind, pages, PAGE, 2 /* MPOL_BIND */, LONGS(1), 64);
    MAY(set_mempolicy_home_node, pages, PAGE);
    MAY(set_mempolicy, 0);
    MAY(get_mempolicy, OUT, OUT, 1025);
    MAY(migrate_pages, 0, 64, LONGS(1), LONGS(1));
    MAY(move_pages, 0, 2, LONGS((long)pages, (long)pages + PAGE), NULL, OUT);
    struct iovec whole = {pages, 4 * PAGE};
    MAY(process_vm_readv, getpid(), ((struct iovec[]){{OUT, 3}, {OUT, 9}}), 2, &whole, 1);
    MAY(process_vm_writev, getpid(), (&(struct iovec){"text", 4}), 1, &whole, 1);
    int self = MAY(pidfd_open, getpid()), advice[] = {MADV_WILLNEED, 20, 21, 25};
    for (int i = 0; i < COUNT(advice); i++)
        MAY(process_madvise, self, &whole, 1, advice[i]);

    /* PROCMAP_QUERY, for the name and build id of the program, and PAGEMAP_SCAN. */
    long name = (long)OUT, id = (long)OUT, runs = (long)OUT;
    MAY(ioctl, MUST(open, "/proc/self/maps", O_RDONLY), _IOWR('f', 17, char[104]),
        LONGS(104, 0, (long)memory, 0, 0, 0, 0, 0, 0, 0, 64L << 32 | ROOM, name, id));
    MAY(ioctl, MAY(open, "/proc/self/pagemap", O_RDONLY), _IOWR('f', 16, char[96]),
        LONGS(96, 0, (long)pages, (long)pages + 4 * PAGE, 0, runs, 4, 0, 0, 0, 0, 0xff));

    int secret = MAY(memfd_secret, 0);
    if (MAY(ftruncate, secret, PAGE) == 0) {
        char *page = (char *)MAY(mmap, NULL, PAGE, RW, MAP_SHARED, secret);
        if (page != MAP_FAILED && MUST(getrandom, page, 8) == 8)
            noted(*(int *)page);
        MAY(munmap, page, PAGE);
    }
    MUST(munmap, MUST(mremap, pages, PAGE, 8 * PAGE, MREMAP_MAYMOVE), 8 * PAGE);
    MUST(brk, 0);
    MAY(mlockall, MCL_CURRENT | MCL_ONFAULT);
    MUST(munlockall);
}

/* The names that it sets are those of its own namespace. */
static void namespaces(void)
{
    enum { MOUNT_INFO = 10, NEXT, PREVIOUS, ID };
    int mounts = MUST(open, "/proc/self/ns/mnt", O_RDONLY);
    int processes = MUST(open, "/proc/self/ns/pid", O_RDONLY);
    QUERY(mounts, NS_GET_USERNS, NS_GET_NSTYPE, _IOR(NSIO, 5, long), _IOR(NSIO, ID, long),
          _IOR(NSIO, MOUNT_INFO, char[16]), _IOR(NSIO, MOUNT_INFO, char[64]));
    for (int translation = 6; translation <= 9; translation++)
        MAY(ioctl, processes, _IOR(NSIO, translation, int), getpid());
    MAY_NEW(listns, LONGS(32, 0, 0, 0), OUT, 100);
    if (MAY(unshare, CLONE_NEWUSER | CLONE_NEWUTS | CLONE_NEWNS) != 0)
        return;
    MAY(sethostname, "test", 4);
    MAY(setdomainname, "test", 4);
    MAY(setns, MUST(open, "/proc/self/ns/uts", O_RDONLY));
    QUERY(MUST(open, "/proc/self/ns/user", O_RDONLY), NS_GET_OWNER_UID, NS_GET_PARENT);
    int folder = MUST(open, ".", O_PATH);
    MAY(chroot, ".");
    MAY_NEW(fchroot, folder);
}

static void exercise(void)
{
    children();
    memory();
    in_child(identities);
    in_child(scheduling);
    in_child(modes);
    in_child(namespaces);
}
