//! Requests for files, file systems and block devices.

use crate::table::notation::*;

const FIEMAP: Argument = Out(Inside { offset: 24, unit: 56, header: 32 });
/// The count has 16 bits, and the kernel rejects the request unless the next 16 are zero.
const DEDUPE_RANGE: Argument = Out(Inside { offset: 16, unit: 32, header: 24 });
const POLICY: Argument = Out(InsideLong { offset: 0, unit: 1, header: 8 });
const ZONES: Argument = Out(Inside { offset: 8, unit: 64, header: 16 });
const VERITY_METADATA: Argument =
    nested(40, &[(24, InsideLong { offset: 16, unit: 1, header: 0 })]);

pub const REQUESTS: Variants = variants! { ioctl(Fd, Hex):
    // Files and file systems.
    FIGETBSZ = 2 => (out(4));
    FICLONE = 0x4004_9409 => (Fd).custom(Custom::Rewrite);
    FICLONERANGE = 0x4020_940d => (Pointer).custom(Custom::Rewrite);
    FIDEDUPERANGE = 0xc018_9436 => (DEDUPE_RANGE);
    FIFREEZE = 0xc004_5877 => ().blocks();
    FITHAW = 0xc004_5878 => ();
    FITRIM = 0xc018_5879 => (out(24));
    FS_IOC_FIEMAP = 0xc020_660b => (FIEMAP);
    FS_IOC_GETFLAGS = 0x8008_6601 => (out(8));
    FS_IOC_SETFLAGS = 0x4008_6602 => (Pointer);
    FS_IOC_GETVERSION = 0x8008_7601 => (out(8));
    FS_IOC_SETVERSION = 0x4008_7602 => (Pointer);
    FS_IOC_FSGETXATTR = 0x801c_581f => (out(28));
    FS_IOC_FSSETXATTR = 0x401c_5820 => (Pointer);
    FS_IOC_GETFSLABEL = 0x8100_9431 => (out(256));
    FS_IOC_SETFSLABEL = 0x4100_9432 => (Pointer);
    FS_IOC_GETFSUUID = 0x8011_1500 => (out(17));
    FS_IOC_GETFSSYSFSPATH = 0x8081_1501 => (out(129));
    FIBMAP = 1 => (out(4));
    FS_IOC_GETFSMAP = 0xc0c0_583b => (Out(Inside { offset: 8, unit: 64, header: 192 }));
    FS_IOC_SHUTDOWN = 0x8004_587d => (Pointer);
    FS_IOC_RESVSP = 0x4030_5828 => (Pointer);
    FS_IOC_UNRESVSP = 0x4030_5829 => (Pointer).custom(Custom::Rewrite);
    FS_IOC_RESVSP64 = 0x4030_582a => (Pointer);
    FS_IOC_UNRESVSP64 = 0x4030_582b => (Pointer).custom(Custom::Rewrite);
    FS_IOC_ZERO_RANGE = 0x4030_5839 => (Pointer).custom(Custom::Rewrite);

    // Encryption and verity.
    FS_IOC_SET_ENCRYPTION_POLICY = 0x800c_6613 => (Pointer);
    FS_IOC_GET_ENCRYPTION_PWSALT = 0x4010_6614 => (out(16));
    FS_IOC_GET_ENCRYPTION_POLICY = 0x400c_6615 => (out(12));
    FS_IOC_GET_ENCRYPTION_POLICY_EX = 0xc009_6616 => (POLICY);
    FS_IOC_ADD_ENCRYPTION_KEY = 0xc050_6617 => (out(80));
    FS_IOC_REMOVE_ENCRYPTION_KEY = 0xc040_6618 => (out(64));
    FS_IOC_REMOVE_ENCRYPTION_KEY_ALL_USERS = 0xc040_6619 => (out(64));
    FS_IOC_GET_ENCRYPTION_KEY_STATUS = 0xc080_661a => (out(128));
    FS_IOC_GET_ENCRYPTION_NONCE = 0x8010_661b => (out(16));
    FS_IOC_ENABLE_VERITY = 0x4080_6685 => (Pointer).blocks();
    FS_IOC_MEASURE_VERITY = 0xc004_6686 => (Out(Unstated { most: 4 + (1 << 16) }));
    FS_IOC_READ_VERITY_METADATA = 0xc028_6687 => (VERITY_METADATA);

    // Particular file systems.
    EXT4_IOC_GETVERSION = 0x8008_6603 => (out(8));
    EXT4_IOC_ALLOC_DA_BLKS = 0x660c => ();
    EXT4_IOC_RESIZE_FS = 0x4008_6610 => (Pointer);
    EXT4_IOC_PRECACHE_EXTENTS = 0x6612 => ();
    EXT4_IOC_GETFSUUID = 0x8008_662c => (Out(Inside { offset: 0, unit: 1, header: 8 }));
    XFS_IOC_DIOINFO = 0x800c_581e => (out(12));
    XFS_IOC_FSGEOMETRY = 0x8100_587e => (out(256));
    BTRFS_IOC_SCAN_DEV = 0x5000_9404 => (Pointer);
    BTRFS_IOC_SYNC = 0x9408 => ().blocks();
    BTRFS_IOC_SUBVOL_CREATE = 0x5000_940e => (Pointer);
    BTRFS_IOC_SNAP_CREATE_V2 = 0x5000_9417 => (Pointer);
    BTRFS_IOC_SNAP_DESTROY = 0x5000_940f => (Pointer);
    BTRFS_IOC_SUBVOL_GETFLAGS = 0x8008_9419 => (out(8));
    BTRFS_IOC_SUBVOL_SETFLAGS = 0x4008_941a => (Pointer);
    BTRFS_IOC_TREE_SEARCH = 0xd000_9411 => (out(4096));
    BTRFS_IOC_INO_LOOKUP = 0xd000_9412 => (out(4096));
    BTRFS_IOC_SPACE_INFO = 0xc010_9414 => (Out(InsideLong { offset: 0, unit: 24, header: 16 }));
    BTRFS_IOC_DEV_INFO = 0xd000_941e => (out(4096));
    BTRFS_IOC_FS_INFO = 0x8400_941f => (out(1024));
    BTRFS_IOC_GET_SUBVOL_INFO = 0x81f8_943c => (out(504));
    F2FS_IOC_GET_FEATURES = 0x8004_f50c => (out(4));
    FAT_IOCTL_GET_ATTRIBUTES = 0x8004_7210 => (out(4));
    VFAT_IOCTL_READDIR_BOTH = 0x8230_7201 => (out(560));
    FUSE_DEV_IOC_CLONE = 0x8004_e500 => (Pointer);

    // Block devices.
    BLKROSET = 0x125d => (Pointer);
    BLKROGET = 0x125e => (out(4));
    BLKRRPART = 0x125f => ();
    BLKGETSIZE = 0x1260 => (out(8));
    BLKFLSBUF = 0x1261 => ();
    BLKRASET = 0x1262 => (Size);
    BLKRAGET = 0x1263 => (out(8));
    BLKFRASET = 0x1264 => (Size);
    BLKFRAGET = 0x1265 => (out(8));
    BLKSECTGET = 0x1267 => (out(2));
    BLKSSZGET = 0x1268 => (out(4));
    BLKPG = 0x1269 => (Pointer);
    BLKBSZGET = 0x8008_1270 => (out(8));
    BLKBSZSET = 0x4008_1271 => (Pointer);
    BLKGETSIZE64 = 0x8008_1272 => (out(8));
    BLKDISCARD = 0x1277 => (Pointer);
    BLKIOMIN = 0x1278 => (out(4));
    BLKIOOPT = 0x1279 => (out(4));
    BLKALIGNOFF = 0x127a => (out(4));
    BLKPBSZGET = 0x127b => (out(4));
    BLKDISCARDZEROES = 0x127c => (out(4));
    BLKSECDISCARD = 0x127d => (Pointer);
    BLKROTATIONAL = 0x127e => (out(2));
    BLKZEROOUT = 0x127f => (Pointer);
    BLKGETDISKSEQ = 0x8008_1280 => (out(8));
    BLKGETZONESZ = 0x8004_1284 => (out(4));
    BLKGETNRZONES = 0x8004_1285 => (out(4));
    BLKREPORTZONE = 0xc010_1282 => (ZONES);
    BLKREPORTZONEV2 = 0xc010_128e => (ZONES);
    BLKRESETZONE = 0x4010_1283 => (Pointer);
    BLKOPENZONE = 0x4010_1286 => (Pointer);
    BLKCLOSEZONE = 0x4010_1287 => (Pointer);
    BLKFINISHZONE = 0x4010_1288 => (Pointer);
    FS_IOC_GETLBMD_CAP = 0xc010_1502 => (Out(Encoded));
    FDGETFDCSTAT = 0x8028_0215 => (out(40));
    CDROMMULTISESSION = 0x5310 => (out(8));
    CDROM_LAST_WRITTEN = 0x5395 => (out(8));
    CDROM_DRIVE_STATUS = 0x5326 => (Int);
    CDROM_GET_CAPABILITY = 0x5331 => ();
    HDIO_GET_IDENTITY = 0x30d => (out(512));
    HDIO_GETGEO = 0x0301 => (out(16));

    // Loop devices.
    LOOP_SET_FD = 0x4c00 => (Fd);
    LOOP_CLR_FD = 0x4c01 => ();
    LOOP_SET_STATUS64 = 0x4c04 => (Pointer);
    LOOP_GET_STATUS64 = 0x4c05 => (out(232));
    LOOP_CONFIGURE = 0x4c0a => (Pointer);
    LOOP_CTL_GET_FREE = 0x4c82 => ();
    LOOP_CTL_ADD = 0x4c80 => (Int);
    LOOP_CTL_REMOVE = 0x4c81 => (Int);
    LOOP_SET_STATUS = 0x4c02 => (Pointer);
    LOOP_GET_STATUS = 0x4c03 => (out(168));
    LOOP_CHANGE_FD = 0x4c06 => (Fd);
    LOOP_SET_CAPACITY = 0x4c07 => ();
    LOOP_SET_DIRECT_IO = 0x4c08 => (Long);
    LOOP_SET_BLOCK_SIZE = 0x4c09 => (Size);
};
