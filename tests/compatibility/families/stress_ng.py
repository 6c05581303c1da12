"""The stressors of stress-ng that need no privileges, are harmless and keep to loopback."""
from collections.abc import Callable

from ..case import Case
from ..packages import Package
from ..running import Run

STRESSORS = """
    access affinity aio aiol alarm atomic bad-altstack bigheap branch brk bsearch cache cacheline
    cap chattr chdir chmod chown clock clone close context copy-file cpu crypt cyclic daemon dekker
    dentry dir dirdeep dirmany dnotify dup dynlib env epoll eventfd exec exit-group fallocate
    fanotify far-branch fault fcntl fiemap fifo file-ioctl filename flock flushcache fork fp
    fp-error fpunch fsize fstat full funccall funcret futex get getdent getrandom goto handle hash
    hdd heapsort hrtimers hsearch icache inode-flags inotify io iomix ioprio io-uring ipsec-mb
    itimer jpeg judy kcmp key kill l1cache landlock lease link list llc-affinity loadavg locka
    lockbus lockf lockofd longjmp lsearch madvise malloc matrix matrix-3d mcontend membarrier memcpy
    memfd memrate memthrash mergesort mincore misaligned mknod mlock mmap mmapaddr mmapfixed
    mmaphuge mmapmany mprotect mq mremap msg msync msyncmany munmap mutex nanosleep netdev nice nop
    null numa open pagemove pageswap personality peterson pidfd pipe pipeherd pkey poll prctl
    prefetch priv-instr procfs pthread ptrace pty qsort race-sched radixsort randlist rdrand
    readahead regs remap rename resched revio ring-pipe rlimit rmap rotate schedpolicy
    seal seccomp secretmem seek sem sem-sysv sendfile session set shellsort shm shm-sysv sigabrt
    sigchld sigfd sigfpe sigio signal signest sigpending sigpipe sigq sigrt sigsegv sigsuspend
    sigtrap skiplist sleep sock sockdiag sockfd sockpair sockmany spawn sparsematrix splice stack
    stackmmap str stream switch symlink sync-file syncload syscall sysinfo tee timer timerfd
    tlb-shootdown touch tree tsc tsearch udp udp-flood unshare urandom userfaultfd usersyscall utime
    vecfp vecmath vecshuf vecwide verity vfork vforkmany vm vm-addr vm-rw vm-splice wait waitcpu wcs
    x86cpuid x86syscall xattr yield zero zlib zombie
""".split()
# By default these listen on every interface.
WITH_INTERFACE = {"sock", "sockmany", "udp", "udp-flood"}
QUICK = {"aiol", "eventfd", "futex", "mutex", "sigq", "sigsegv", "splice", "vfork"}
# These skip themselves when the call that they are about is refused.
REFUSED = {"io-uring": "io_uring_setup", "ptrace": "ptrace", "userfaultfd": "userfaultfd"}


def driver(name: str) -> Callable[[Run], str]:
    command = ["stress-ng", f"--{name}", "1", f"--{name}-ops", "200", "--timeout", "1", "--verify"]
    if name in WITH_INTERFACE:
        command += [f"--{name}-if", "lo"]

    def drive(run: Run) -> str:
        program = run.start(command)
        program.succeed()
        log = program.output() + program.errors()
        return "skipped" if "skipping" in log or "be skipped" in log else "ran"

    return drive


CASES = [
    Case(
        f"stress-{name}",
        driver(name),
        [Package("stress-ng", "stress-ng")],
        version=["stress-ng", "--version"],
        quick=name in QUICK,
        excuse=f"{REFUSED[name]} failed" if name in REFUSED else None,
    )
    for name in STRESSORS
]
