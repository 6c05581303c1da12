//! The vocabulary of the table.

/// No socket address is longer.
pub const MAX_ADDRESS: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub name: &'static str,
    pub arguments: &'static [Argument],
    pub returns: Returns,
    pub blocking: Blocking,
    pub handling: Handling,
    /// The result may count bytes that the kernel did not write.
    pub may_skip: bool,
}

/// The meaning of one argument. A null pointer is always passed on untouched.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// A 32-bit signed integer.
    Int,
    /// A 64-bit signed integer.
    Long,
    Size,
    Hex,
    Mode,
    Signal,
    Fd,
    /// A descriptor, or `AT_FDCWD`.
    DirFd,
    /// A 32-bit integer with named values.
    Named(&'static [(u64, &'static str)]),
    /// Named bits.
    Flags(&'static [(u64, &'static str)]),
    /// A named value and named bits in one integer. Like those, it matters only for display.
    Mixed(&'static Mixed),
    /// A timeout in milliseconds, negative for none. It is shortened when the call is retried.
    TimeoutMs,
    /// Points to a relative `timespec` timeout that the kernel only reads. Likewise shortened.
    Timeout,
    /// A pointer through which the kernel writes nothing, or a plain address.
    Pointer,
    /// A string that ends in a zero byte. The log keeps it for display.
    Path,
    /// A socket address that the kernel reads, with its length in that argument. The log keeps
    /// it for display.
    Address {
        length: u8,
    },
    /// Points to the signal mask that holds while the call waits.
    Mask,
    /// Points to a pointer to such a mask, as for `pselect6`.
    MaskPointer,
    /// A buffer that the kernel may read, and may write anywhere, whatever the result.
    Out(Length),
    /// A buffer of `capacity` bytes that the kernel does not read. On success it has filled
    /// `header + result * unit` bytes, or all of it if that is less.
    Filled {
        capacity: Length,
        unit: u32,
        header: u32,
    },
    /// An `iovec` array with its count in that argument. The kernel fills `result` bytes.
    FilledVector {
        count: u8,
    },
    /// A `msghdr` to receive into.
    FilledMessage,
    /// An `mmsghdr` array to receive into.
    FilledMessages {
        count: u8,
    },
    /// Data that leaves the process, through the descriptor in argument 0.
    Sent {
        length: u8,
    },
    SentVector {
        count: u8,
    },
    SentMessage,
    /// An `mmsghdr` array to send. The kernel writes each `msg_len`.
    SentMessages {
        count: u8,
    },
    /// A structure that is treated as [`Argument::Out`]. At each of these offsets it holds a
    /// pointer to another such buffer. [`Length::Inside`] refers to the structure for those too.
    Nested {
        size: Length,
        pointers: &'static [(u32, Length)],
    },
}

/// The bits under `mask` hold one of `values`, and the others are `flags`.
#[derive(Clone, Copy, Debug)]
pub struct Mixed {
    pub mask: u64,
    pub values: &'static [(u64, &'static str)],
    pub flags: &'static [(u64, &'static str)],
}

/// A buffer's size in bytes, known before the call. Arguments are counted from 0.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Fixed(u32),
    /// `header + unit * n`, where `n` is that 64-bit argument.
    Counted {
        argument: u8,
        unit: u32,
        header: u32,
    },
    /// The same for a 32-bit argument, whose upper half may hold anything. Negative means none.
    CountedInt {
        argument: u8,
        unit: u32,
        header: u32,
    },
    /// `unit` times the `u32` that that argument points to, as with `socklen_t *`.
    Behind {
        argument: u8,
        unit: u32,
    },
    /// The same for a socket address, which has at most [`MAX_ADDRESS`] bytes.
    AddressBehind {
        argument: u8,
    },
    /// As many bits as that 32-bit argument says, rounded up to whole 64-bit words.
    Bits {
        argument: u8,
    },
    /// One byte for each page of as many bytes as that argument says.
    Pages {
        argument: u8,
    },
    /// `header + unit * n`, where `n` is the `u32` at that offset in the buffer itself.
    Inside {
        offset: u32,
        unit: u32,
        header: u32,
    },
    /// The same for a `u64`.
    InsideLong {
        offset: u32,
        unit: u32,
        header: u32,
    },
    /// The size that an ioctl's request encodes. Its variant is chosen whatever that is.
    Encoded,
    /// Only the kernel knows. It is given a copy of `most` bytes, and faults if it writes more.
    Unstated {
        most: u32,
    },
}

impl Length {
    /// Where an ioctl's request holds a size.
    pub const ENCODED_BITS: u64 = 0x3fff << 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Number,
    Address,
}

/// Whether the call can wait for another thread, which must then be free to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Never,
    Maybe,
    /// Unless the descriptor in argument 0 is a regular file, a folder or a memory device.
    OnStream,
}

#[derive(Clone, Copy, Debug)]
pub enum Handling {
    /// The kernel runs it, and the arguments say all that it does to the process.
    Plain,
    /// The kernel never sees it. With `notice`, the user is told that this is not native.
    Refused { errno: i32, reason: &'static str, notice: bool },
    /// It has code of its own in the recording runtime.
    Custom(Custom),
    /// `arguments[argument] & mask` chooses another row. An unlisted value gets `otherwise`.
    Select { argument: u8, mask: u64, variants: &'static [Variant], otherwise: i32 },
}

#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub selector: u64,
    /// The bits in which a value may differ from the selector.
    pub ignored: u64,
    /// The selector's name, such as `TCGETS`.
    pub name: &'static str,
    pub row: Row,
}

impl Variant {
    /// The selector of a last variant that takes every value which the others do not.
    pub const OTHER: u64 = u64::MAX;

    pub(crate) const fn new(selector: u64, name: &'static str, row: Row) -> Self {
        let ignored = match row.arguments {
            _ if selector == Self::OTHER => u64::MAX,
            [.., Argument::Out(Length::Encoded)] => Length::ENCODED_BITS,
            _ => 0,
        };
        Self { selector, ignored, name, row }
    }

    /// Whether the name is that of a C constant. One in lower case only describes the variant.
    pub fn is_constant(&self) -> bool {
        self.name.starts_with(|first: char| first.is_ascii_uppercase())
    }

    #[inline]
    pub fn find(variants: &'static [Self], selector: u64) -> Option<&'static Self> {
        variants.iter().find(|variant| (selector ^ variant.selector) & !variant.ignored == 0)
    }
}

/// The calls that need code. Their rows still describe their arguments in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Custom {
    Mmap,
    Munmap,
    /// `mprotect` and `pkey_mprotect`.
    Mprotect,
    Mremap,
    Madvise,
    Brk,
    Shmat,
    Shmdt,
    Mlockall,
    Munlockall,
    RemapFilePages,
    /// `io_setup`.
    AsyncSetup,
    /// `io_destroy`.
    AsyncDestroy,
    /// `io_submit`.
    AsyncSubmit,
    /// `PR_SET_SYSCALL_USER_DISPATCH`.
    Dispatch,
    /// `clone`, `fork` and `vfork`.
    Clone,
    /// `execve` and `execveat`.
    Exec,
    /// `exit` and `exit_group`.
    Exit,
    SetTidAddress,
    SetRobustList,
    ArchPrctl,
    Sigaction,
    Sigprocmask,
    Sigpending,
    Sigaltstack,
    Sigreturn,
    /// `FUTEX_LOCK_PI`, `FUTEX_LOCK_PI2`, `FUTEX_TRYLOCK_PI` and `FUTEX_UNLOCK_PI`.
    PiFutex,
    /// `futex_wait`, `futex_waitv`, `futex_wake` and `futex_requeue`.
    Futex2,
    SchedYield,
    /// `clock_gettime`, `gettimeofday` and `time`, which the vDSO answers faster.
    Clock,
    /// `close` and `close_range`.
    Close,
    /// `dup`, `dup2`, `dup3`, `F_DUPFD` and `F_DUPFD_CLOEXEC`.
    Dup,
    /// `sendfile`, `copy_file_range`, `splice` and `tee`.
    Transfer,
    Vmsplice,
    /// `truncate`, `ftruncate` and `fallocate`.
    Resize,
    /// `FICLONE` and other requests that change what the file in argument 0 holds.
    Rewrite,
    /// `open`, `creat` and their kin, which may truncate a mapped file.
    Open,
    /// `getrlimit`, `setrlimit` and `prlimit64`.
    Rlimit,
    /// `PR_SET_DUMPABLE` and `PR_GET_DUMPABLE`.
    Dumpable,
    /// `PR_SET_TSC` and `PR_GET_TSC`.
    Tsc,
    /// `PR_GET_TID_ADDRESS`.
    GetTidAddress,
    /// `seccomp`, `PR_SET_SECCOMP` and `PR_GET_SECCOMP`.
    Seccomp,
    /// `process_vm_readv` and `process_vm_writev`.
    ProcessVm,
    /// `GETALL` of `semctl`, whose length only the kernel knows.
    SemaphoreValues,
}
