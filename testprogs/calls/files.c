/* Files by name and by descriptor: their contents, attributes and locks. */
#include "calls.h"
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/file.h>

static void names(void)
{
    MUST(close, MUST(creat, "a", 0600));
    MUST(close, MUST(open, "a", O_RDONLY));
    MAY(openat2, AT_FDCWD, "a", WITH(struct open_how, O_RDONLY), sizeof(struct open_how));
    MUST(mkdir, "d", 0700);
    MUST(mkdirat, AT_FDCWD, "e", 0700);
    MUST(rmdir, "e");
    MUST(link, "a", "b");
    MUST(linkat, AT_FDCWD, "a", AT_FDCWD, "c");
    MUST(rename, "b", "f");
    MUST(renameat, AT_FDCWD, "f", AT_FDCWD, "g");
    MUST(renameat2, AT_FDCWD, "g", AT_FDCWD, "h");
    MUST(unlink, "h");
    MUST(unlinkat, AT_FDCWD, "c");
    MUST(symlink, "a", "link");
    MUST(symlinkat, "a target that is long", AT_FDCWD, "dangling");
    MUST(readlink, "link", OUT, 100);
    MUST(readlinkat, AT_FDCWD, "dangling", OUT, 5);
    MUST(mknod, "fifo", S_IFIFO | 0600);
    MUST(mknodat, AT_FDCWD, "socket", S_IFSOCK | 0600);
    int folder = MUST(openat, AT_FDCWD, ".", O_RDONLY);
    MUST(getdents, folder, OUT, 100);
    MUST(getdents64, folder, OUT, ROOM);
    MUST(chdir, "d");
    MUST(fchdir, folder);
    MUST(getcwd, OUT, ROOM);
    FAILS(ERANGE, getcwd, OUT, 2);
    MUST(umask, 022);
    /* A handle that does not fit still gets its size. */
    MAY(name_to_handle_at, AT_FDCWD, "a", INT(0), OUT);
    MAY(name_to_handle_at, AT_FDCWD, "a", INT(128), OUT, 1);
    int *handle = INT(128);
    if (MAY(name_to_handle_at, AT_FDCWD, "a", handle, OUT) == 0) {
        MAY(open_by_handle_at, folder, handle, O_RDONLY);
        MAY(open_by_handle_at, folder, handle, O_RDWR | O_TRUNC);
    }
}

static void attributes(int file)
{
    struct stat *status = OUT;
    MUST(stat, "a", status);
    MAY(ustat, status->st_dev, OUT);
    MUST(lstat, "link", OUT);
    MUST(fstat, file, OUT);
    MUST(newfstatat, AT_FDCWD, "a", OUT);
    MUST(statx, AT_FDCWD, "a", 0, 0x3ffff, OUT);
    MUST(statfs, ".", OUT);
    MUST(fstatfs, file, OUT);
    if (MAY(sysfs, 3) > 0) {
        char *name = OUT;
        MUST(sysfs, 2, 0, name);
        CHECK(MUST(sysfs, 1, name) == 0);
    }
    MUST(access, "a", R_OK);
    MUST(faccessat, AT_FDCWD, "a", R_OK);
    MAY(faccessat2, AT_FDCWD, "a", R_OK, AT_EACCESS);
    MUST(chmod, "a", 0600);
    MUST(fchmod, file, 0600);
    MUST(fchmodat, AT_FDCWD, "a", 0600);
    MAY_NEW(fchmodat2, AT_FDCWD, "a", 0600);
    MUST(chown, "a", -1, -1);
    MUST(fchown, file, -1, -1);
    MUST(lchown, "link", -1, -1);
    MUST(fchownat, AT_FDCWD, "a", -1, -1);
    MUST(utime, "a", LONGS(1, 2));
    MUST(utimes, "a", LONGS(1, 2, 3, 4));
    MUST(futimesat, AT_FDCWD, "a", LONGS(1, 2, 3, 4));
    MUST(utimensat, AT_FDCWD, "a", LONGS(1, 2, 3, 4));
    void *flags = OUT;
    if (MAY_NEW(file_getattr, AT_FDCWD, "a", flags, 100) == 0)
        MAY_NEW(file_setattr, AT_FDCWD, "a", flags, 24);
    keep_setting(file, FS_IOC_GETFLAGS, FS_IOC_SETFLAGS);
    keep_setting(file, FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR);
    QUERY(file, FIONREAD, FIOQSIZE, FIGETBSZ, FS_IOC_GETVERSION);
    MAY(ioctl, file, FS_IOC_FIEMAP, WITH(struct fiemap, 0, -1, .fm_extent_count = 4));
}

static void extended_attributes(int file)
{
    MAY(setxattr, "a", "user.a", "first", 5);
    MAY(lsetxattr, "a", "user.b", "second", 6);
    MAY(fsetxattr, file, "user.c", "third", 5);
    MAY_NEW(setxattrat, AT_FDCWD, "a", 0, "user.d", LONGS((long)"fourth", 6), 16);
    /* A size of 0 asks for the size, and the next is too small. */
    for (int size = 0; size < 100; size = 20 * size + 2) {
        MAY(getxattr, "a", "user.a", OUT, size);
        MAY(lgetxattr, "a", "user.b", OUT, size);
        MAY(fgetxattr, file, "user.c", OUT, size);
        long value = (long)OUT;
        MAY_NEW(getxattrat, AT_FDCWD, "a", 0, "user.d", LONGS(value, size), 16);
        MAY(listxattr, "a", OUT, size);
        MAY(llistxattr, "a", OUT, size);
        MAY(flistxattr, file, OUT, size);
        MAY_NEW(listxattrat, AT_FDCWD, "a", 0, OUT, size);
    }
    MAY(removexattr, "a", "user.a");
    MAY(lremovexattr, "a", "user.b");
    MAY(fremovexattr, file, "user.c");
    MAY_NEW(removexattrat, AT_FDCWD, "a", 0, "user.d");
}

static void contents(int file)
{
    struct iovec text[] = {{"some ", 5}, {NULL, 0}, {"more text", 9}};
    MUST(write, file, "text", 4);
    MUST(pwrite64, file, "text", 4, 20);
    MUST(writev, file, text, 3);
    MUST(pwritev, file, text, 3, 30);
    MUST(pwritev2, file, text, 3, 50);
    MUST(lseek, file, 0, SEEK_SET);
    MUST(read, file, OUT, 3);
    MUST(pread64, file, OUT, 100, 1);
    MUST(readv, file, ((struct iovec[]){{OUT, 3}, {NULL, 0}, {OUT, 4}}), 3);
    MUST(preadv, file, ((struct iovec[]){{OUT, 3}, {OUT, 100}, {OUT, 4}}), 3, 2);
    MUST(preadv2, file, ((struct iovec[]){{OUT, 3}, {OUT, 100}}), 2, -1);
    int copy = MUST(open, "copy", O_RDWR | O_CREAT, 0600);
    MAY(copy_file_range, file, LONGS(0), copy, LONGS(0), 10);
    MUST(sendfile, copy, file, LONGS(0), 10);
    MAY(fallocate, copy, 0, 0, PAGE);
    MUST(ftruncate, copy, 100);
    MUST(truncate, "copy", 10);
    MUST(fsync, file);
    MUST(fdatasync, file);
    MUST(sync_file_range, file, 0, 10, SYNC_FILE_RANGE_WRITE);
    MAY(readahead, file, 0, 10);
    MUST(fadvise64, file, 0, 10, POSIX_FADV_NORMAL);
    MAY_NEW(cachestat, file, LONGS(0, 0), OUT);
    /* A device fills whole blocks, though the result stops at the end of the file. */
    int direct = MAY(open, "a", O_RDONLY | O_DIRECT);
    MAY(read, direct, OUT, ROOM);
    MAY(preadv, direct, ((struct iovec[]){{OUT, 512}, {OUT, PAGE - 512}}), 2, 0);
}

/* A positioned write that appends changes a mapping at the end, and not at its offset. */
static void appending(void)
{
    int file = MUST(open, "log", O_RDWR | O_CREAT, 0600);
    MUST(write, file, "first", 5);
    char *view = (char *)MUST(mmap, NULL, PAGE, RW, MAP_PRIVATE, file);
    MUST(pwritev2, file, (&(struct iovec){"second", 6}), 1, 0, 0, RWF_APPEND);
    MUST(fcntl, file, F_SETFL, O_APPEND);
    MUST(pwrite64, file, "third", 5, 0);
    CHECK(strcmp(view, "firstsecondthird") == 0);
}

static void controls(int file)
{
    int other = MUST(open, "a", O_RDWR);
    MUST(flock, file, LOCK_EX);
    MUST(fcntl, file, F_SETLK, WITH(struct flock, F_WRLCK, .l_len = 1));
    MUST(fcntl, file, F_SETLKW, WITH(struct flock, F_WRLCK, .l_len = 2));
    MUST(fcntl, file, F_OFD_SETLK, WITH(struct flock, F_WRLCK, .l_start = 5, .l_len = 1));
    MUST(fcntl, file, F_OFD_SETLKW, WITH(struct flock, F_WRLCK, .l_start = 6, .l_len = 1));
    MUST(fcntl, other, F_GETLK, WITH(struct flock, F_WRLCK, .l_pid = -1));
    MUST(fcntl, other, F_OFD_GETLK, WITH(struct flock, F_WRLCK));
    MUST(fcntl, file, F_SETFD, MUST(fcntl, file, F_GETFD));
    MUST(fcntl, file, F_SETFL, MUST(fcntl, file, F_GETFL));
    MUST(fcntl, file, F_SETOWN, getpid());
    MUST(fcntl, file, F_GETOWN);
    MUST(fcntl, file, F_SETSIG, MUST(fcntl, file, F_GETSIG));
    MUST(fcntl, file, F_SETOWN_EX, WITH(struct f_owner_ex, F_OWNER_PID, getpid()));
    MUST(fcntl, file, F_GETOWN_EX, OUT);
    MAY(fcntl, file, 17 /* F_GETOWNER_UIDS */, OUT);
    MAY(fcntl, file, 1027 /* F_DUPFD_QUERY */, other);
    MAY(fcntl, file, 1028 /* F_CREATED_QUERY */);
    MAY(fcntl, file, F_SET_RW_HINT, LONGS(0));
    MAY(fcntl, file, F_GET_RW_HINT, OUT);
    MAY(fcntl, file, F_GET_FILE_RW_HINT, OUT);
    int leased = MUST(open, "leased", O_RDONLY | O_CREAT, 0600);
    MAY(fcntl, leased, F_SETLEASE, F_RDLCK);
    MAY(fcntl, leased, F_GETLEASE);
    MAY(fcntl, leased, F_SETLEASE, F_UNLCK);
    MAY(fcntl, leased, 1040 /* F_SETDELEG */, LONGS(F_RDLCK));
    MAY(fcntl, leased, 1039 /* F_GETDELEG */, LONGS(0xa5a5L << 32));
    MAY(fcntl, MUST(open, "d", O_RDONLY), F_NOTIFY, DN_CREATE);
    int memory = MUST(memfd_create, "memory", MFD_ALLOW_SEALING);
    MUST(fcntl, memory, F_ADD_SEALS, F_SEAL_GROW);
    MUST(fcntl, memory, F_GET_SEALS);
    MUST(syncfs, memory);
    MUST(ioctl, file, FIOCLEX);
    MUST(ioctl, file, FIONCLEX);
    MUST(ioctl, file, FIONBIO, INT(0));
    MUST(ioctl, file, FIOASYNC, INT(0));
    MUST(dup, file);
    MUST(dup2, file, 100);
    MUST(dup3, file, 101, O_CLOEXEC);
    MUST(fcntl, file, F_DUPFD, 100);
    MUST(fcntl, file, F_DUPFD_CLOEXEC, 100);
    MAY(close_range, 100, 110);
}

static void exercise(void)
{
    names();
    int file = MUST(open, "a", O_RDWR);
    contents(file);
    appending();
    attributes(file);
    extended_attributes(file);
    controls(file);
}
