//! Reading, writing, controlling and waiting for open descriptors.

use super::notation::*;
use libc::EINVAL;

const FD_SET: Argument = Out(Bits { argument: 0 });
const POLL_FDS: Argument = Out(items(1, 8));
/// `epoll_event` is packed on x86-64.
const EPOLL_EVENTS: Argument = filled_items(2, 12);
const OFFSET: Argument = out(8);
const FLOCK: Argument = out(32);

pub const CALLS: Calls = calls! {
    0 read(Fd, filled(2), Size).on_stream();
    17 pread64(Fd, filled(2), Size, Long).on_stream();
    19 readv(Fd, FilledVector { count: 2 }, Int).on_stream();
    295 preadv(Fd, FilledVector { count: 2 }, Int, Long, Long).on_stream();
    327 preadv2(Fd, FilledVector { count: 2 }, Int, Long, Long, Hex).on_stream();
    1 write(Fd, Sent { length: 2 }, Size).on_stream();
    18 pwrite64(Fd, Sent { length: 2 }, Size, Long).on_stream();
    20 writev(Fd, SentVector { count: 2 }, Int).on_stream();
    296 pwritev(Fd, SentVector { count: 2 }, Int, Long, Long).on_stream();
    328 pwritev2(Fd, SentVector { count: 2 }, Int, Long, Long, Hex).on_stream();
    8 lseek(Fd, Long, WHENCE);

    40 sendfile(Fd, Fd, OFFSET, Size).blocks().custom(Custom::Transfer);
    275 splice(Fd, OFFSET, Fd, OFFSET, Size, SPLICE_FLAGS).blocks().custom(Custom::Transfer);
    276 tee(Fd, Fd, Size, SPLICE_FLAGS).blocks().custom(Custom::Transfer);
    326 copy_file_range(Fd, OFFSET, Fd, OFFSET, Size, Hex).custom(Custom::Transfer);
    // The vector is filled from a pipe's reading end, but sent to its writing end.
    278 vmsplice(Fd, FilledVector { count: 2 }, Size, SPLICE_FLAGS)
        .blocks().custom(Custom::Vmsplice);

    3 close(Fd).custom(Custom::Close);
    436 close_range(Fd, Fd, CLOSE_RANGE_FLAGS).custom(Custom::Close);
    32 dup(Fd).custom(Custom::Dup);
    33 dup2(Fd, Fd).custom(Custom::Dup);
    292 dup3(Fd, Fd, FD_FLAGS).custom(Custom::Dup);
    22 pipe(out(8));
    293 pipe2(out(8), FD_FLAGS);
    284 eventfd(Int);
    290 eventfd2(Int, EVENTFD_FLAGS);
    72 fcntl(Fd, Int, Hex).select(1, INT, FCNTL, EINVAL);
    73 flock(Fd, FLOCK_FLAGS).blocks();

    // These wait only for a disk, but for so long that other threads should go on.
    74 fsync(Fd).blocks();
    75 fdatasync(Fd).blocks();
    162 sync().blocks();
    306 syncfs(Fd).blocks();
    277 sync_file_range(Fd, Long, Long, Hex).blocks();
    187 readahead(Fd, Long, Size);
    221 fadvise64(Fd, Long, Long, Int);
    451 cachestat(Fd, Pointer, out(40), Hex);

    7 poll(POLL_FDS, Int, TimeoutMs).blocks();
    // These three write the time that remains into their timeout.
    271 ppoll(POLL_FDS, Int, TIMESPEC, Mask, Size).blocks();
    23 select(Int, FD_SET, FD_SET, FD_SET, out(16)).blocks();
    270 pselect6(Int, FD_SET, FD_SET, FD_SET, TIMESPEC, MaskPointer).blocks();
    213 epoll_create(Int);
    291 epoll_create1(FD_FLAGS);
    233 epoll_ctl(Fd, EPOLL_OPERATION, Fd, Pointer);
    232 epoll_wait(Fd, EPOLL_EVENTS, Int, TimeoutMs).blocks();
    281 epoll_pwait(Fd, EPOLL_EVENTS, Int, TimeoutMs, Mask, Size).blocks();
    441 epoll_pwait2(Fd, EPOLL_EVENTS, Int, Timeout, Mask, Size).blocks();

    253 inotify_init();
    294 inotify_init1(FD_FLAGS);
    254 inotify_add_watch(Fd, Path, Hex);
    255 inotify_rm_watch(Fd, Int);
    300 fanotify_init(Hex, OPEN_FLAGS);
    301 fanotify_mark(Fd, Hex, Hex, DirFd, Path);
};

const FCNTL: Variants = variants! { fcntl(Fd, Int):
    F_DUPFD = 0 => (Fd).custom(Custom::Dup);
    F_GETFD = 1 => ();
    F_SETFD = 2 => (Flags(&[(1, "FD_CLOEXEC")]));
    F_GETFL = 3 => ();
    F_SETFL = 4 => (OPEN_FLAGS);
    F_GETLK = 5 => (FLOCK);
    F_SETLK = 6 => (Pointer);
    F_SETLKW = 7 => (Pointer).blocks();
    F_SETOWN = 8 => (Int);
    F_GETOWN = 9 => ();
    F_SETSIG = 10 => (Signal);
    F_GETSIG = 11 => ();
    F_SETOWN_EX = 15 => (Pointer);
    F_GETOWN_EX = 16 => (out(8));
    F_GETOWNER_UIDS = 17 => (out(8));
    F_OFD_GETLK = 36 => (FLOCK);
    F_OFD_SETLK = 37 => (Pointer);
    F_OFD_SETLKW = 38 => (Pointer).blocks();
    F_SETLEASE = 1024 => (Int);
    F_GETLEASE = 1025 => ();
    F_NOTIFY = 1026 => (Hex);
    F_DUPFD_QUERY = 1027 => (Fd);
    F_CREATED_QUERY = 1028 => ();
    F_CANCELLK = 1029 => ().absent(EINVAL);
    F_DUPFD_CLOEXEC = 1030 => (Fd).custom(Custom::Dup);
    F_SETPIPE_SZ = 1031 => (Int);
    F_GETPIPE_SZ = 1032 => ();
    F_ADD_SEALS = 1033 => (Hex);
    F_GET_SEALS = 1034 => ();
    F_GET_RW_HINT = 1035 => (out(8));
    F_SET_RW_HINT = 1036 => (Pointer);
    F_GET_FILE_RW_HINT = 1037 => (out(8));
    F_SET_FILE_RW_HINT = 1038 => (Pointer);
    F_GETDELEG = 1039 => (out(8));
    F_SETDELEG = 1040 => (Pointer);
};
