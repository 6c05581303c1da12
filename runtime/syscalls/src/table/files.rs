//! Files by name, their attributes, and file systems.

use super::notation::*;
use libc::EINVAL;

const STAT: Argument = out(144);
const STATFS: Argument = out(120);
const FILE_HANDLE: Argument = Out(Inside { offset: 0, unit: 1, header: 8 });
const XATTR_ARGS: Argument = nested(16, &[(0, inside(8, 1))]);

pub const CALLS: Calls = calls! {
    // Opening a FIFO waits for its other end.
    2 open(Path, OPEN_FLAGS, Mode).blocks().custom(Custom::Open);
    85 creat(Path, Mode).blocks().custom(Custom::Open);
    257 openat(DirFd, Path, OPEN_FLAGS, Mode).blocks().custom(Custom::Open);
    437 openat2(DirFd, Path, Pointer, Size).blocks().custom(Custom::Open);
    303 name_to_handle_at(DirFd, Path, Pointer, Pointer, AT_FLAGS).split(4, 1, NAME_TO_HANDLE);
    304 open_by_handle_at(DirFd, Pointer, OPEN_FLAGS).split(2, 0o1000, OPEN_BY_HANDLE);
    319 memfd_create(Path, MEMFD_FLAGS);
    76 truncate(Path, Long).custom(Custom::Resize);
    77 ftruncate(Fd, Long).custom(Custom::Resize);
    285 fallocate(Fd, Hex, Long, Long).custom(Custom::Resize);

    4 stat(Path, STAT);
    5 fstat(Fd, STAT);
    6 lstat(Path, STAT);
    262 newfstatat(DirFd, Path, STAT, AT_FLAGS);
    332 statx(DirFd, Path, AT_FLAGS, Hex, out(256));
    21 access(Path, ACCESS_MODE);
    269 faccessat(DirFd, Path, ACCESS_MODE);
    439 faccessat2(DirFd, Path, ACCESS_MODE, ACCESS_FLAGS);
    89 readlink(Path, filled_items(2, 1), Int);
    267 readlinkat(DirFd, Path, filled_items(3, 1), Int);
    78 getdents(Fd, filled(2), Size);
    217 getdents64(Fd, filled(2), Size);

    79 getcwd(filled(1), Size);
    80 chdir(Path);
    81 fchdir(Fd);
    161 chroot(Path);
    472 fchroot(Fd, Hex);
    95 umask(Mode);

    82 rename(Path, Path);
    264 renameat(DirFd, Path, DirFd, Path);
    316 renameat2(DirFd, Path, DirFd, Path, RENAME_FLAGS);
    83 mkdir(Path, Mode);
    258 mkdirat(DirFd, Path, Mode);
    84 rmdir(Path);
    86 link(Path, Path);
    265 linkat(DirFd, Path, DirFd, Path, AT_FLAGS);
    87 unlink(Path);
    263 unlinkat(DirFd, Path, Flags(&[(0x200, "AT_REMOVEDIR")]));
    88 symlink(Path, Path);
    266 symlinkat(Path, DirFd, Path);
    133 mknod(Path, Mode, Hex);
    259 mknodat(DirFd, Path, Mode, Hex);

    90 chmod(Path, Mode);
    91 fchmod(Fd, Mode);
    268 fchmodat(DirFd, Path, Mode);
    452 fchmodat2(DirFd, Path, Mode, AT_FLAGS);
    92 chown(Path, Int, Int);
    93 fchown(Fd, Int, Int);
    94 lchown(Path, Int, Int);
    260 fchownat(DirFd, Path, Int, Int, AT_FLAGS);
    132 utime(Path, Pointer);
    235 utimes(Path, Pointer);
    261 futimesat(DirFd, Path, Pointer);
    280 utimensat(DirFd, Path, Pointer, AT_FLAGS);
    468 file_getattr(DirFd, Path, Out(bytes(3)), Size, AT_FLAGS);
    469 file_setattr(DirFd, Path, Pointer, Size, AT_FLAGS);

    188 setxattr(Path, Path, Pointer, Size, Hex);
    189 lsetxattr(Path, Path, Pointer, Size, Hex);
    190 fsetxattr(Fd, Path, Pointer, Size, Hex);
    463 setxattrat(DirFd, Path, AT_FLAGS, Path, Pointer, Size);
    191 getxattr(Path, Path, filled(3), Size);
    192 lgetxattr(Path, Path, filled(3), Size);
    193 fgetxattr(Fd, Path, filled(3), Size);
    464 getxattrat(DirFd, Path, AT_FLAGS, Path, XATTR_ARGS, Size);
    194 listxattr(Path, filled(2), Size);
    195 llistxattr(Path, filled(2), Size);
    196 flistxattr(Fd, filled(2), Size);
    465 listxattrat(DirFd, Path, AT_FLAGS, filled(4), Size);
    197 removexattr(Path, Path);
    198 lremovexattr(Path, Path);
    199 fremovexattr(Fd, Path);
    466 removexattrat(DirFd, Path, AT_FLAGS, Path);

    139 sysfs(Int, Hex, Hex).select(0, INT, SYSFS, EINVAL);
    136 ustat(Hex, out(32));
    137 statfs(Path, STATFS);
    138 fstatfs(Fd, STATFS);
    // Mounting and unmounting can wait for a server in user space.
    165 mount(Path, Path, Path, Hex, Pointer).blocks();
    166 umount2(Path, Hex).blocks();
    155 pivot_root(Path, Path);
    428 open_tree(DirFd, Path, Hex);
    467 open_tree_attr(DirFd, Path, Hex, Pointer, Size);
    429 move_mount(DirFd, Path, DirFd, Path, Hex);
    430 fsopen(Path, Hex);
    431 fsconfig(Fd, Int, Path, Pointer, Int).blocks();
    432 fsmount(Fd, Hex, Hex);
    433 fspick(DirFd, Path, Hex);
    442 mount_setattr(DirFd, Path, AT_FLAGS, Pointer, Size);
    457 statmount(Pointer, Out(bytes(2)), Size, Hex);
    458 listmount(Pointer, filled_longs(2), Size, Hex);
    179 quotactl(Hex, Path, Int, Pointer).select(0, QUOTA_COMMAND, QUOTACTL, EINVAL);
    443 quotactl_fd(Fd, Hex, Int, Pointer).select(1, QUOTA_COMMAND, QUOTACTL_FD, EINVAL);
};

const NAME_TO_HANDLE: Variants = variants! { name_to_handle_at(DirFd, Path, FILE_HANDLE):
    AT_HANDLE_MNT_ID_UNIQUE = 1 => (out(8), AT_FLAGS);
    other = ANY => (out(4), AT_FLAGS);
};

const OPEN_BY_HANDLE: Variants = variants! { open_by_handle_at(DirFd, Pointer, OPEN_FLAGS):
    truncating = 0o1000 => ().blocks().custom(Custom::Open);
    other = ANY => ().blocks();
};

const SYSFS: Variants = variants! { sysfs(Int):
    index = 1 => (Path);
    name = 2 => (Int, Out(Unstated { most: 256 }));
    count = 3 => ();
};

/// The low byte is the type of quota.
const QUOTA_COMMAND: u64 = 0xffff_ff00;

macro_rules! quota_commands {
    ($call:ident $common:tt) => {
        variants! { $call $common:
            Q_SYNC = 0x80_0001 << 8 => ();
            Q_QUOTAON = 0x80_0002 << 8 => (Int, Path);
            Q_QUOTAOFF = 0x80_0003 << 8 => ();
            Q_GETFMT = 0x80_0004 << 8 => (Int, out(4));
            Q_GETINFO = 0x80_0005 << 8 => (Int, out(24));
            Q_SETINFO = 0x80_0006 << 8 => (Int, Pointer);
            Q_GETQUOTA = 0x80_0007 << 8 => (Int, out(72));
            Q_SETQUOTA = 0x80_0008 << 8 => (Int, Pointer);
            Q_GETNEXTQUOTA = 0x80_0009 << 8 => (Int, out(72));
            Q_XQUOTAON = 0x5801 << 8 => (Int, Pointer);
            Q_XQUOTAOFF = 0x5802 << 8 => (Int, Pointer);
            Q_XGETQUOTA = 0x5803 << 8 => (Int, out(112));
            Q_XSETQLIM = 0x5804 << 8 => (Int, Pointer);
            Q_XGETQSTAT = 0x5805 << 8 => (Int, out(80));
            Q_XQUOTARM = 0x5806 << 8 => (Int, Pointer);
            Q_XQUOTASYNC = 0x5807 << 8 => ();
            Q_XGETQSTATV = 0x5808 << 8 => (Int, out(160));
            Q_XGETNEXTQUOTA = 0x5809 << 8 => (Int, out(112));
        }
    };
}

const QUOTACTL: Variants = quota_commands!(quotactl(Hex, Path));
const QUOTACTL_FD: Variants = quota_commands!(quotactl_fd(Fd, Hex));
