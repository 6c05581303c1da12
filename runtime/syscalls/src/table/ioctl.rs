//! Device requests.
//!
//! The size that a request encodes is no guide to an unlisted one: old requests encode none, and
//! many structures hold pointers. So an unlisted request gets `ENOTTY`.

use super::notation::*;
use libc::{ENOTTY, EOPNOTSUPP};

/// The kernel's `termios` has 19 control characters and no speeds, unlike the C library's.
const TERMIOS: Argument = out(36);
const IFREQ: Argument = out(40);
const IFCONF: Argument = Nested { size: 16, pointer_at: 8, count_at: 0, unit: 1 };
const FIEMAP: Argument = Out(Inside { offset: 24, unit: 56, header: 32 });
/// The count has 16 bits, and the kernel rejects the request unless the next 16 are zero.
const DEDUPE_RANGE: Argument = Out(Inside { offset: 16, unit: 32, header: 24 });

pub const CALLS: Calls = calls! {
    16 ioctl(Fd, Hex, Hex).select(1, INT, REQUESTS, ENOTTY);
};

// The search is linear, so the frequent requests come first.
const REQUESTS: Variants = variants! { ioctl(Fd, Hex):
    // Any descriptor.
    FIONREAD = 0x541b => (out(4));
    FIONBIO = 0x5421 => (Pointer);
    FIONCLEX = 0x5450 => ();
    FIOCLEX = 0x5451 => ();
    FIOASYNC = 0x5452 => (Pointer);
    FIOQSIZE = 0x5460 => (out(8));

    // Terminals. A change can wait for output to drain, or for a writer that holds the terminal.
    TCGETS = 0x5401 => (TERMIOS);
    TCGETS2 = 0x802c_542a => (out(44));
    TIOCGWINSZ = 0x5413 => (out(8));
    TIOCSWINSZ = 0x5414 => (Pointer);
    TCSETS = 0x5402 => (Pointer);
    TCSETSW = 0x5403 => (Pointer).blocks();
    TCSETSF = 0x5404 => (Pointer).blocks();
    TCSETS2 = 0x402c_542b => (Pointer);
    TCSETSW2 = 0x402c_542c => (Pointer).blocks();
    TCSETSF2 = 0x402c_542d => (Pointer).blocks();
    TCGETA = 0x5405 => (out(18));
    TCSETA = 0x5406 => (Pointer);
    TCSETAW = 0x5407 => (Pointer).blocks();
    TCSETAF = 0x5408 => (Pointer).blocks();
    TCSBRK = 0x5409 => (Int).blocks();
    TCSBRKP = 0x5425 => (Int).blocks();
    TIOCSBRK = 0x5427 => ().blocks();
    TIOCCBRK = 0x5428 => ();
    TCXONC = 0x540a => (Int).blocks();
    TCFLSH = 0x540b => (Int);
    TIOCEXCL = 0x540c => ();
    TIOCNXCL = 0x540d => ();
    TIOCGEXCL = 0x8004_5440 => (out(4));
    TIOCSCTTY = 0x540e => (Int);
    TIOCNOTTY = 0x5422 => ();
    TIOCGPGRP = 0x540f => (out(4));
    TIOCSPGRP = 0x5410 => (Pointer);
    TIOCGSID = 0x5429 => (out(4));
    TIOCOUTQ = 0x5411 => (out(4));
    TIOCSTI = 0x5412 => (Pointer);
    TIOCCONS = 0x541d => ();
    TIOCSETD = 0x5423 => (Pointer).blocks();
    TIOCGETD = 0x5424 => (out(4));
    TIOCGDEV = 0x8004_5432 => (out(4));
    TIOCVHANGUP = 0x5437 => ().blocks();
    TIOCGLCKTRMIOS = 0x5456 => (TERMIOS);
    TIOCSLCKTRMIOS = 0x5457 => (Pointer);
    KDGKBTYPE = 0x4b33 => (out(1));
    KDGETMODE = 0x4b3b => (out(4));
    KDGKBMODE = 0x4b44 => (out(4));
    VT_GETMODE = 0x5601 => (out(8));
    VT_GETSTATE = 0x5603 => (out(6));

    // Pseudoterminals.
    TIOCPKT = 0x5420 => (Pointer);
    TIOCGPKT = 0x8004_5438 => (out(4));
    TIOCGPTN = 0x8004_5430 => (out(4));
    TIOCSPTLCK = 0x4004_5431 => (Pointer);
    TIOCGPTLCK = 0x8004_5439 => (out(4));
    TIOCSIG = 0x4004_5436 => (Signal);
    TIOCGPTPEER = 0x5441 => (OPEN_FLAGS);

    // Serial lines.
    TIOCMGET = 0x5415 => (out(4));
    TIOCMBIS = 0x5416 => (Pointer);
    TIOCMBIC = 0x5417 => (Pointer);
    TIOCMSET = 0x5418 => (Pointer);
    TIOCGSOFTCAR = 0x5419 => (out(4));
    TIOCSSOFTCAR = 0x541a => (Pointer);
    TIOCGSERIAL = 0x541e => (out(72));
    TIOCSSERIAL = 0x541f => (Pointer);
    TIOCGRS485 = 0x542e => (out(32));
    TIOCSRS485 = 0x542f => (out(32));
    TIOCSERGETLSR = 0x5459 => (out(4));
    TIOCMIWAIT = 0x545c => (Hex).blocks();
    TIOCGICOUNT = 0x545d => (out(80));

    // Sockets.
    FIOSETOWN = 0x8901 => (Pointer);
    SIOCSPGRP = 0x8902 => (Pointer);
    FIOGETOWN = 0x8903 => (out(4));
    SIOCGPGRP = 0x8904 => (out(4));
    SIOCATMARK = 0x8905 => (out(4));
    SIOCGSTAMP_OLD = 0x8906 => (out(16));
    SIOCGSTAMPNS_OLD = 0x8907 => (out(16));
    SIOCGSTAMP_NEW = 0x8010_8906 => (out(16));
    SIOCGSTAMPNS_NEW = 0x8010_8907 => (out(16));
    SIOCOUTQNSD = 0x894b => (out(4));
    SIOCGSKNS = 0x894c => ();

    // Network interfaces.
    SIOCADDRT = 0x890b => (Pointer);
    SIOCDELRT = 0x890c => (Pointer);
    SIOCGIFNAME = 0x8910 => (IFREQ);
    SIOCGIFCONF = 0x8912 => (IFCONF);
    SIOCGIFFLAGS = 0x8913 => (IFREQ);
    SIOCSIFFLAGS = 0x8914 => (Pointer);
    SIOCGIFADDR = 0x8915 => (IFREQ);
    SIOCSIFADDR = 0x8916 => (Pointer);
    SIOCGIFDSTADDR = 0x8917 => (IFREQ);
    SIOCSIFDSTADDR = 0x8918 => (Pointer);
    SIOCGIFBRDADDR = 0x8919 => (IFREQ);
    SIOCSIFBRDADDR = 0x891a => (Pointer);
    SIOCGIFNETMASK = 0x891b => (IFREQ);
    SIOCSIFNETMASK = 0x891c => (Pointer);
    SIOCGIFMETRIC = 0x891d => (IFREQ);
    SIOCGIFMTU = 0x8921 => (IFREQ);
    SIOCSIFMTU = 0x8922 => (Pointer);
    SIOCSIFNAME = 0x8923 => (IFREQ);
    SIOCSIFHWADDR = 0x8924 => (Pointer);
    SIOCGIFHWADDR = 0x8927 => (IFREQ);
    SIOCADDMULTI = 0x8931 => (Pointer);
    SIOCDELMULTI = 0x8932 => (Pointer);
    SIOCGIFINDEX = 0x8933 => (IFREQ);
    SIOCDIFADDR = 0x8936 => (Pointer);
    SIOCGIFTXQLEN = 0x8942 => (IFREQ);
    SIOCSIFTXQLEN = 0x8943 => (Pointer);
    SIOCETHTOOL = 0x8946 => (Pointer).refused(EOPNOTSUPP, super::refused::UNDESCRIBED);
    SIOCGMIIPHY = 0x8947 => (IFREQ);
    SIOCGMIIREG = 0x8948 => (IFREQ);
    SIOCDARP = 0x8953 => (Pointer);
    SIOCGARP = 0x8954 => (out(68));
    SIOCSARP = 0x8955 => (Pointer);
    SIOCGIFMAP = 0x8970 => (IFREQ);
    SIOCGIWNAME = 0x8b01 => (out(32));
    TUNSETIFF = 0x4004_54ca => (IFREQ);
    TUNSETPERSIST = 0x4004_54cb => (Int);
    TUNSETOWNER = 0x4004_54cc => (Int);
    TUNSETGROUP = 0x4004_54ce => (Int);
    TUNGETFEATURES = 0x8004_54cf => (out(4));
    TUNSETOFFLOAD = 0x4004_54d0 => (Hex);
    TUNGETIFF = 0x8004_54d2 => (IFREQ);

    // Files and file systems.
    FIGETBSZ = 2 => (out(4));
    FICLONE = 0x4004_9409 => (Fd);
    FICLONERANGE = 0x4020_940d => (Pointer);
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
    FS_IOC_GET_ENCRYPTION_POLICY = 0x400c_6615 => (out(12));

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
    HDIO_GETGEO = 0x0301 => (out(16));
    LOOP_SET_FD = 0x4c00 => (Fd);
    LOOP_CLR_FD = 0x4c01 => ();
    LOOP_SET_STATUS64 = 0x4c04 => (Pointer);
    LOOP_GET_STATUS64 = 0x4c05 => (out(232));
    LOOP_CONFIGURE = 0x4c0a => (Pointer);
    LOOP_CTL_GET_FREE = 0x4c82 => ();

    // Randomness and clocks.
    RNDGETENTCNT = 0x8004_5200 => (out(4));
    RNDADDTOENTCNT = 0x4004_5201 => (Pointer);
    RNDADDENTROPY = 0x4008_5203 => (Pointer);
    RNDZAPENTCNT = 0x5204 => ();
    RNDCLEARPOOL = 0x5206 => ();
    RNDRESEEDCRNG = 0x5207 => ();
    RTC_RD_TIME = 0x8024_7009 => (out(36));
    TFD_IOC_SET_TICKS = 0x4008_5400 => (Pointer);

    // Namespaces.
    NS_GET_USERNS = 0xb701 => ();
    NS_GET_PARENT = 0xb702 => ();
    NS_GET_NSTYPE = 0xb703 => ();
    NS_GET_OWNER_UID = 0xb704 => (out(4));
    NS_GET_MNTNS_ID = 0x8008_b705 => (out(8));
    NS_GET_PID_FROM_PIDNS = 0x8004_b706 => (Int);
    NS_GET_TGID_FROM_PIDNS = 0x8004_b707 => (Int);
    NS_GET_PID_IN_PIDNS = 0x8004_b708 => (Int);
    NS_GET_TGID_IN_PIDNS = 0x8004_b709 => (Int);

    // Process descriptors. `pidfd_info` grows, and each size has a request of its own.
    PIDFD_GET_CGROUP_NAMESPACE = 0xff01 => ();
    PIDFD_GET_IPC_NAMESPACE = 0xff02 => ();
    PIDFD_GET_MNT_NAMESPACE = 0xff03 => ();
    PIDFD_GET_NET_NAMESPACE = 0xff04 => ();
    PIDFD_GET_PID_NAMESPACE = 0xff05 => ();
    PIDFD_GET_PID_FOR_CHILDREN_NAMESPACE = 0xff06 => ();
    PIDFD_GET_TIME_NAMESPACE = 0xff07 => ();
    PIDFD_GET_TIME_FOR_CHILDREN_NAMESPACE = 0xff08 => ();
    PIDFD_GET_USER_NAMESPACE = 0xff09 => ();
    PIDFD_GET_UTS_NAMESPACE = 0xff0a => ();
    PIDFD_GET_INFO = 0xc040_ff0b => (out(64));
    PIDFD_GET_INFO = 0xc048_ff0b => (out(72));
};
