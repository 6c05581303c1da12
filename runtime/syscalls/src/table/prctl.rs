//! The calls that set and query a task's modes.

use super::notation::*;
use libc::{EINVAL, ENOSYS, EPERM};

const MOVES_HEAP: &str = "it moves the heap behind the recorder";
const PORTS: &str = "input from I/O ports is not recorded";

pub const CALLS: Calls = calls! {
    157 prctl(Int, Hex, Hex, Hex, Hex).select(0, INT, PRCTL, EINVAL);
    158 arch_prctl(Hex, Hex).split(0, INT, ARCH_PRCTL);
    317 seccomp(Int, Hex, Pointer).split(0, INT, SECCOMP);
    135 personality(Hex).split(0, INT, PERSONALITY);
    154 modify_ldt(Int, Pointer, Size).split(0, INT, MODIFY_LDT);
    172 iopl(Int).split(0, INT, IOPL);
    173 ioperm(Hex, Size, Int).split(2, INT, IOPERM);
};

const PRCTL: Variants = variants! { prctl(Int):
    PR_SET_PDEATHSIG = 1 => (Signal);
    PR_GET_PDEATHSIG = 2 => (out(4));
    PR_GET_DUMPABLE = 3 => ().custom(Custom::Dumpable);
    PR_SET_DUMPABLE = 4 => (Long).custom(Custom::Dumpable);
    PR_GET_KEEPCAPS = 7 => ();
    PR_SET_KEEPCAPS = 8 => (Long);
    PR_GET_TIMING = 13 => ();
    PR_SET_TIMING = 14 => (Long);
    PR_SET_NAME = 15 => (Path);
    PR_GET_NAME = 16 => (out(16));
    PR_GET_SECCOMP = 21 => ().custom(Custom::Seccomp);
    PR_SET_SECCOMP = 22 => (Long, Pointer).custom(Custom::Seccomp);
    PR_CAPBSET_READ = 23 => (Long);
    PR_CAPBSET_DROP = 24 => (Long);
    PR_GET_TSC = 25 => (out(4)).custom(Custom::Tsc);
    PR_SET_TSC = 26 => (Int).custom(Custom::Tsc);
    PR_GET_SECUREBITS = 27 => ();
    PR_SET_SECUREBITS = 28 => (Hex);
    PR_SET_TIMERSLACK = 29 => (Size);
    PR_GET_TIMERSLACK = 30 => ();
    PR_TASK_PERF_EVENTS_DISABLE = 31 => ();
    PR_TASK_PERF_EVENTS_ENABLE = 32 => ();
    PR_MCE_KILL = 33 => (Long, Long);
    PR_MCE_KILL_GET = 34 => ();
    PR_SET_MM = 35 => (Int, Hex, Hex).split(1, INT, SET_MM);
    PR_SET_CHILD_SUBREAPER = 36 => (Long);
    PR_GET_CHILD_SUBREAPER = 37 => (out(4));
    PR_SET_NO_NEW_PRIVS = 38 => (Long);
    PR_GET_NO_NEW_PRIVS = 39 => ();
    PR_GET_TID_ADDRESS = 40 => (out(8)).custom(Custom::GetTidAddress);
    PR_SET_THP_DISABLE = 41 => (Long, Hex);
    PR_GET_THP_DISABLE = 42 => ();
    PR_CAP_AMBIENT = 47 => (Long, Long);
    PR_GET_SPECULATION_CTRL = 52 => (Long);
    PR_SET_SPECULATION_CTRL = 53 => (Long, Hex);
    PR_SET_IO_FLUSHER = 57 => (Long);
    PR_GET_IO_FLUSHER = 58 => ();
    PR_SET_SYSCALL_USER_DISPATCH = 59 => (Long, Pointer, Size, Pointer).custom(Custom::Dispatch);
    PR_SCHED_CORE = 62 => (Int, Int, Int, out(8));
    PR_SET_MDWE = 65 => (Hex).refused(EINVAL, "it would forbid the recorder's translated code");
    PR_GET_MDWE = 66 => ();
    PR_SET_MEMORY_MERGE = 67 => (Long);
    PR_GET_MEMORY_MERGE = 68 => ();
    PR_TIMER_CREATE_RESTORE_IDS = 77 => (Long);
    PR_FUTEX_HASH = 78 => (Long, Long);
    PR_RSEQ_SLICE_EXTENSION = 79 => (Long, Long);
    PR_GET_AUXV = 0x4155_5856 => (filled(2), Size);
    PR_SET_VMA = 0x5356_4d41 => (Long, Pointer, Size, Path);
    PR_SET_PTRACER = 0x5961_6d61 => (Long);

    PR_GET_UNALIGN = 5 => ().absent(EINVAL);
    PR_SET_UNALIGN = 6 => ().absent(EINVAL);
    PR_GET_FPEMU = 9 => ().absent(EINVAL);
    PR_SET_FPEMU = 10 => ().absent(EINVAL);
    PR_GET_FPEXC = 11 => ().absent(EINVAL);
    PR_SET_FPEXC = 12 => ().absent(EINVAL);
    PR_GET_ENDIAN = 19 => ().absent(EINVAL);
    PR_SET_ENDIAN = 20 => ().absent(EINVAL);
    PR_MPX_ENABLE_MANAGEMENT = 43 => ().absent(EINVAL);
    PR_MPX_DISABLE_MANAGEMENT = 44 => ().absent(EINVAL);
    PR_SET_FP_MODE = 45 => ().absent(EINVAL);
    PR_GET_FP_MODE = 46 => ().absent(EINVAL);
    PR_SVE_SET_VL = 50 => ().absent(EINVAL);
    PR_SVE_GET_VL = 51 => ().absent(EINVAL);
    PR_PAC_RESET_KEYS = 54 => ().absent(EINVAL);
    PR_SET_TAGGED_ADDR_CTRL = 55 => ().absent(EINVAL);
    PR_GET_TAGGED_ADDR_CTRL = 56 => ().absent(EINVAL);
    PR_PAC_SET_ENABLED_KEYS = 60 => ().absent(EINVAL);
    PR_PAC_GET_ENABLED_KEYS = 61 => ().absent(EINVAL);
    PR_SME_SET_VL = 63 => ().absent(EINVAL);
    PR_SME_GET_VL = 64 => ().absent(EINVAL);
    PR_RISCV_V_SET_CONTROL = 69 => ().absent(EINVAL);
    PR_RISCV_V_GET_CONTROL = 70 => ().absent(EINVAL);
    PR_RISCV_SET_ICACHE_FLUSH_CTX = 71 => ().absent(EINVAL);
    PR_PPC_GET_DEXCR = 72 => ().absent(EINVAL);
    PR_PPC_SET_DEXCR = 73 => ().absent(EINVAL);
    PR_GET_SHADOW_STACK_STATUS = 74 => ().absent(EINVAL);
    PR_SET_SHADOW_STACK_STATUS = 75 => ().absent(EINVAL);
    PR_LOCK_SHADOW_STACK_STATUS = 76 => ().absent(EINVAL);
    PR_GET_CFI = 80 => ().absent(EINVAL);
    PR_SET_CFI = 81 => ().absent(EINVAL);
};

// The others only change what /proc shows.
const SET_MM: Variants = variants! { prctl(Int, Int):
    PR_SET_MM_START_BRK = 6 => (Pointer).refused(EPERM, MOVES_HEAP);
    PR_SET_MM_BRK = 7 => (Pointer).refused(EPERM, MOVES_HEAP);
    PR_SET_MM_MAP = 14 => (Pointer, Size).refused(EPERM, MOVES_HEAP);
    PR_SET_MM_MAP_SIZE = 15 => (out(4));
    other = ANY => (Hex, Hex);
};

const MODIFY_LDT: Variants = variants! { modify_ldt(Int):
    read = 0 => (Out(bytes(2)), Size);
    read_default = 2 => (Out(bytes(2)), Size);
    other = ANY => (Pointer, Size)
        .refused(ENOSYS, "translated code does not support segments of the program's own");
};

const IOPL: Variants = variants! { iopl(Int):
    off = 0 => ();
    other = ANY => ().refused(EPERM, PORTS);
};

const IOPERM: Variants = variants! { ioperm(Hex, Size, Int):
    off = 0 => ();
    other = ANY => ().refused(EPERM, PORTS);
};

const ARCH_PRCTL: Variants = variants! { arch_prctl(Hex):
    ARCH_SET_GS = 0x1001 => (Pointer).custom(Custom::ArchPrctl);
    ARCH_SET_FS = 0x1002 => (Pointer).custom(Custom::ArchPrctl);
    ARCH_GET_FS = 0x1003 => (out(8)).custom(Custom::ArchPrctl);
    ARCH_GET_GS = 0x1004 => (out(8)).custom(Custom::ArchPrctl);
    ARCH_GET_CPUID = 0x1011 => ().custom(Custom::ArchPrctl);
    ARCH_SET_CPUID = 0x1012 => (Long).custom(Custom::ArchPrctl);
    ARCH_GET_XCOMP_SUPP = 0x1021 => (out(8)).custom(Custom::ArchPrctl);
    ARCH_GET_XCOMP_PERM = 0x1022 => (out(8)).custom(Custom::ArchPrctl);
    ARCH_REQ_XCOMP_PERM = 0x1023 => (Long).custom(Custom::ArchPrctl);
    other = ANY => (Hex).custom(Custom::ArchPrctl);
};

const SECCOMP: Variants = variants! { seccomp(Int, Hex):
    SECCOMP_SET_MODE_STRICT = 0 => (Pointer).custom(Custom::Seccomp);
    SECCOMP_SET_MODE_FILTER = 1 => (Pointer).custom(Custom::Seccomp);
    SECCOMP_GET_ACTION_AVAIL = 2 => (Pointer).custom(Custom::Seccomp);
    SECCOMP_GET_NOTIF_SIZES = 3 => (out(6)).custom(Custom::Seccomp);
    other = ANY => (Pointer).custom(Custom::Seccomp);
};

// All bits set is a query, which changes nothing.
const PERSONALITY: Variants = variants! { personality(Hex):
    query = INT => ();
    other = ANY => ().split(0, 0x40_0000, SET_PERSONALITY);
};

const SET_PERSONALITY: Variants = variants! { personality(Hex):
    READ_IMPLIES_EXEC = 0x40_0000 => ()
        .refused(EINVAL, "mappings would get permissions that the program did not ask for");
    other = ANY => ();
};
