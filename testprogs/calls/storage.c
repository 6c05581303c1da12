/* Loop devices over the program's own files, and file systems on them that only its own mount
 * namespace sees. Without the privilege to make one, it does nothing. */
#include "calls.h"
#include <linux/blkpg.h>
#include <linux/blkzoned.h>
#include <linux/btrfs.h>
#include <linux/dqblk_xfs.h>
#include <linux/fs.h>
#include <linux/fsmap.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <linux/quota.h>

enum { DETACH = 2 /* MNT_DETACH */ };

static char device[32];

/* The device goes away with its last user. Returns -1 if there is none to be had. */
static int attach(long size)
{
    int control = MAY(open, "/dev/loop-control", O_RDWR), image = MUST(memfd_create, "image");
    MUST(ftruncate, image, size);
    struct loop_config config = {image, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    /* Another process can take a free device first. */
    do {
        sprintf(device, "/dev/loop%ld", MAY(ioctl, control, LOOP_CTL_GET_FREE));
        int loop = MAY(open, device, O_RDWR);
        if (loop >= 0 && MAY(ioctl, loop, LOOP_CONFIGURE, &config) == 0)
            return loop;
        if (loop >= 0)
            close(loop);
    } while (errno == EBUSY);
    return -1;
}

static void block_device(void)
{
    int loop = attach(1 << 20);
    if (loop < 0)
        return;
    QUERY(loop, BLKGETSIZE, BLKGETSIZE64, BLKSECTGET, BLKSSZGET, BLKIOMIN, BLKIOOPT, BLKALIGNOFF,
          BLKPBSZGET, BLKDISCARDZEROES, BLKROTATIONAL, _IOR(0x12, 128, long) /* BLKGETDISKSEQ */,
          BLKGETZONESZ, BLKGETNRZONES, BLKFLSBUF, LOOP_SET_CAPACITY,
          _IOWR(0x15, 2, char[16]) /* FS_IOC_GETLBMD_CAP */, _IOWR(0x15, 2, char[64]));
    keep_setting(loop, BLKROGET, BLKROSET);
    keep_setting(loop, BLKBSZGET, BLKBSZSET);
    keep_setting(loop, LOOP_GET_STATUS, LOOP_SET_STATUS);
    keep_setting(loop, LOOP_GET_STATUS64, LOOP_SET_STATUS64);
    long *ahead = OUT;
    if (MAY(ioctl, loop, BLKRAGET, OUT) == 0 && MAY(ioctl, loop, BLKFRAGET, ahead) == 0) {
        MAY(ioctl, loop, BLKRASET, *ahead);
        MAY(ioctl, loop, BLKFRASET, *ahead);
    }
    MAY(ioctl, loop, LOOP_SET_DIRECT_IO, 0);
    MAY(ioctl, loop, LOOP_SET_BLOCK_SIZE, 512);
    MAY(ioctl, loop, BLKDISCARD, LONGS(0, PAGE));
    MAY(ioctl, loop, BLKZEROOUT, LONGS(0, PAGE));
    MUST(read, loop, OUT, 100);
    MAY(ioctl, loop, LOOP_CLR_FD);
    close(loop);
}

/* Returns a file with some contents on a new file system at ./mount, or -1. */
static int make_file_system(const char *type, const char *options, long size)
{
    char command[200];
    int loop = attach(size);
    sprintf(command, "PATH=$PATH:/usr/sbin:/sbin mkfs.%s -q %s %s >/dev/null 2>&1", type, options,
            device);
    bool is_mounted = loop >= 0 && system(command) == 0 &&
                      (MAY(mount, device, "mount", type, 0, "usrquota") == 0 ||
                       MAY(mount, device, "mount", type) == 0);
    close(loop);
    if (!is_mounted)
        return -1;
    int file = MUST(open, "mount/file", O_RDWR | O_CREAT, 0600);
    MUST(write, file, OUT, ROOM);
    MUST(fsync, file);
    return file;
}

static void any_file_system(int file)
{
    QUERY(file, _IOR(0x15, 0, char[17]) /* FS_IOC_GETFSUUID */,
          _IOR(0x15, 1, char[129]) /* FS_IOC_GETFSSYSFSPATH */);
    keep_setting(file, FS_IOC_GETFSLABEL, FS_IOC_SETFSLABEL);
    keep_setting(file, FS_IOC_GETVERSION, FS_IOC_SETVERSION);
    MAY(ioctl, file, FIBMAP, INT(0));
    MAY(ioctl, file, FITRIM, LONGS(0, 1 << 22, 0));
    struct fsmap last = {-1, -1, -1, -1, -1};
    MAY(ioctl, file, FS_IOC_GETFSMAP, WITH(struct fsmap_head, .fmh_count = 5, .fmh_keys[1] = last));

    /* Each of these changes what a mapping holds. */
    int copy = MUST(open, "mount/copy", O_RDWR | O_CREAT, 0600);
    MUST(ftruncate, copy, ROOM);
    char *view = (char *)MUST(mmap, NULL, ROOM, RW, MAP_PRIVATE, copy);
    MAY(ioctl, copy, FICLONERANGE, WITH(struct file_clone_range, file, 0, PAGE, PAGE));
    noted(view[PAGE]);
    MAY(ioctl, copy, FICLONE, file);
    noted(view[0]);
    MAY(ioctl, file, FIDEDUPERANGE, LONGS(0, PAGE, 1, copy, 0, -1, 0xa5));
    int reservations[] = {40, 41, 42, 43, 57}; /* FS_IOC_RESVSP to FS_IOC_ZERO_RANGE */
    for (int i = 0; i < COUNT(reservations); i++) {
        MUST(pwrite64, copy, "data", 4, 0);
        MAY(ioctl, copy, _IOW('X', reservations[i], char[48]), LONGS(SEEK_SET, 0, PAGE));
        noted(view[0]);
    }
    MUST(munmap, view, ROOM);
    close(copy);
}

static void quotas(int file)
{
    int pairs[][2] = {
        {Q_GETINFO, Q_SETINFO}, {Q_GETQUOTA, Q_SETQUOTA}, {Q_XGETQUOTA, Q_XSETQLIM},
        {Q_GETFMT, Q_SYNC}, {Q_GETNEXTQUOTA, Q_XQUOTASYNC}, {Q_XGETNEXTQUOTA, Q_XGETQSTAT},
    };
    for (int i = 0; i < COUNT(pairs); i++) {
        unsigned get = QCMD(pairs[i][0] + 0u, USRQUOTA), set = QCMD(pairs[i][1] + 0u, USRQUOTA);
        void *value = OUT;
        if (MAY(quotactl, get, device, 0, value) == 0)
            MAY(quotactl, set, device, 0, value);
        if (MAY(quotactl_fd, file, get, 0, value = OUT) == 0)
            MAY(quotactl_fd, file, set, 0, value);
    }
    MAY(quotactl, QCMD(Q_XGETQSTATV, USRQUOTA), device, 0, INT(FS_QSTATV_VERSION1));
    MAY(quotactl_fd, file, QCMD(Q_XGETQSTATV, USRQUOTA), 0, INT(FS_QSTATV_VERSION1));
}

static void encryption(void)
{
    MUST(mkdir, "mount/new", 0700);
    MUST(mkdir, "mount/old", 0700);
    int new = MUST(open, "mount/new", O_RDONLY), old = MUST(open, "mount/old", O_RDONLY);
    enum { CONTENTS = FSCRYPT_MODE_AES_256_XTS, NAMES = FSCRYPT_MODE_AES_256_CTS };
    MAY(ioctl, old, FS_IOC_SET_ENCRYPTION_POLICY,
        WITH(struct fscrypt_policy_v1, 0, CONTENTS, NAMES));
    QUERY(old, FS_IOC_GET_ENCRYPTION_POLICY, FS_IOC_GET_ENCRYPTION_PWSALT);
    struct fscrypt_add_key_arg *key =
        WITH(struct fscrypt_add_key_arg, {FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER}, 64);
    if (MAY(ioctl, new, FS_IOC_ADD_ENCRYPTION_KEY, key) == 0) {
        struct fscrypt_key_specifier name = key->key_spec;
        struct fscrypt_policy_v2 policy = {FSCRYPT_POLICY_V2, CONTENTS, NAMES};
        memcpy(policy.master_key_identifier, name.u.identifier, FSCRYPT_KEY_IDENTIFIER_SIZE);
        MAY(ioctl, new, FS_IOC_SET_ENCRYPTION_POLICY, &policy);
        MAY(ioctl, new, FS_IOC_GET_ENCRYPTION_POLICY_EX, LONGS(100));
        MAY(ioctl, new, FS_IOC_GET_ENCRYPTION_NONCE, OUT);
        MAY(ioctl, new, FS_IOC_GET_ENCRYPTION_KEY_STATUS,
            WITH(struct fscrypt_get_key_status_arg, name));
        MAY(ioctl, new, FS_IOC_REMOVE_ENCRYPTION_KEY,
            WITH(struct fscrypt_remove_key_arg, name, -1));
        MAY(ioctl, new, FS_IOC_ADD_ENCRYPTION_KEY, key);
        MAY(ioctl, new, FS_IOC_REMOVE_ENCRYPTION_KEY_ALL_USERS,
            WITH(struct fscrypt_remove_key_arg, name, -1));
    }
    close(new);
    close(old);
}

static void ext4(int file)
{
    QUERY(file, _IOR('f', 3, long) /* EXT4_IOC_GETVERSION */,
          _IO('f', 12) /* EXT4_IOC_ALLOC_DA_BLKS */, _IO('f', 18) /* EXT4_IOC_PRECACHE_EXTENTS */);
    MAY(ioctl, file, _IOR('f', 44, long) /* EXT4_IOC_GETFSUUID */, LONGS(16));
    encryption();
}

static void xfs(int file)
{
    QUERY(file, _IOR('X', 30, char[12]) /* XFS_IOC_DIOINFO */,
          _IOR('X', 126, char[256]) /* XFS_IOC_FSGEOMETRY */);
    quotas(file);
    MAY(ioctl, file, _IOR('X', 125, int) /* FS_IOC_SHUTDOWN */, INT(1));
}

static void btrfs(int file)
{
    int root = MUST(open, "mount", O_RDONLY);
    QUERY(root, BTRFS_IOC_GET_SUBVOL_INFO, BTRFS_IOC_FS_INFO, BTRFS_IOC_SYNC);
    keep_setting(root, BTRFS_IOC_SUBVOL_GETFLAGS, BTRFS_IOC_SUBVOL_SETFLAGS);
    MAY(ioctl, root, BTRFS_IOC_DEV_INFO, LONGS(1, 0, 0));
    MAY(ioctl, root, BTRFS_IOC_SPACE_INFO, LONGS(10));
    MAY(ioctl, root, BTRFS_IOC_INO_LOOKUP, LONGS(0, 256));
    MAY(ioctl, root, BTRFS_IOC_TREE_SEARCH,
        WITH(struct btrfs_ioctl_search_key, 0, 0, -1, 0, -1, 0, -1, 0, 255, 10));
    MAY(ioctl, root, BTRFS_IOC_SUBVOL_CREATE, WITH(struct btrfs_ioctl_vol_args, 0, "volume"));
    MAY(ioctl, root, BTRFS_IOC_SNAP_CREATE_V2,
        WITH(struct btrfs_ioctl_vol_args_v2, root, .name = "snapshot"));
    MAY(ioctl, root, BTRFS_IOC_SNAP_DESTROY, WITH(struct btrfs_ioctl_vol_args, 0, "volume"));
    close(root);
}

static void on_file_system(int file, void (*particular)(int))
{
    if (file < 0)
        return;
    any_file_system(file);
    particular(file);
    close(file);
    MUST(umount2, "mount", DETACH);
}

static void mounts(void)
{
    int context = MAY(fsopen, "tmpfs");
    MAY(fsconfig, context, FSCONFIG_SET_STRING, "size", "1m");
    MAY(fsconfig, context, FSCONFIG_CMD_CREATE);
    if (MAY(move_mount, MAY(fsmount, context), "", AT_FDCWD, "mount", MOVE_MOUNT_F_EMPTY_PATH) != 0)
        return;
    MAY(fspick, AT_FDCWD, "mount");
    MAY(open_tree, AT_FDCWD, "mount");
    MAY_NEW(open_tree_attr, AT_FDCWD, "mount");
    MAY(mount_setattr, AT_FDCWD, "mount", 0, LONGS(MOUNT_ATTR_NOEXEC, 0, 0, 0), 32);
    long *ids = OUT;
    if (MAY_NEW(listmount, LONGS(24, -1, 0), ids, 100) > 0) {
        MAY_NEW(statmount, LONGS(24, ids[0], 0xff), OUT, ROOM);
        MAY_NEW(statmount, LONGS(24, ids[0], 0xff), OUT, 100);
    }
    MUST(mkdir, "mount/old", 0700);
    MAY(pivot_root, "mount", "mount/old");
}

static void exercise(void)
{
    if (MAY(unshare, CLONE_NEWNS) != 0 || MAY(mount, NULL, "/", NULL, MS_REC | MS_PRIVATE) != 0)
        return;
    MUST(mkdir, "mount", 0700);
    block_device();
    on_file_system(make_file_system("ext4", "-O encrypt,^metadata_csum", 16 << 20), ext4);
    on_file_system(make_file_system("xfs", "", 320 << 20), xfs);
    on_file_system(make_file_system("btrfs", "", 128 << 20), btrfs);
    mounts();
}
