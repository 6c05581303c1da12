//! Requests for clocks, namespaces, processes and other objects of the kernel.

use crate::table::notation::*;

const MAP_QUERY: Argument = nested(104, &[(88, inside(80, 1)), (96, inside(84, 1))]);
const PAGE_SCAN: Argument = nested(96, &[(40, InsideLong { offset: 48, unit: 24, header: 0 })]);

pub const REQUESTS: Variants = variants! { ioctl(Fd, Hex):
    // Randomness and clocks.
    RNDGETENTCNT = 0x8004_5200 => (out(4));
    RNDADDTOENTCNT = 0x4004_5201 => (Pointer);
    RNDADDENTROPY = 0x4008_5203 => (Pointer);
    RNDZAPENTCNT = 0x5204 => ();
    RNDCLEARPOOL = 0x5206 => ();
    RNDRESEEDCRNG = 0x5207 => ();
    RTC_RD_TIME = 0x8024_7009 => (out(36));
    RTC_SET_TIME = 0x4024_700a => (Pointer);
    RTC_ALM_READ = 0x8024_7008 => (out(36));
    RTC_WKALM_RD = 0x8028_7010 => (out(40));
    RTC_IRQP_READ = 0x8008_700b => (out(8));
    RTC_UIE_ON = 0x7003 => ();
    RTC_UIE_OFF = 0x7004 => ();
    TFD_IOC_SET_TICKS = 0x4008_5400 => (Pointer);

    // Events.
    EPIOCSPARAMS = 0x4008_8a01 => (Pointer);
    EPIOCGPARAMS = 0x8008_8a02 => (out(8));
    INOTIFY_IOC_SETNEXTWD = 0x4004_4900 => (Int);
    IOC_WATCH_QUEUE_SET_SIZE = 0x5760 => (Size);
    IOC_WATCH_QUEUE_SET_FILTER = 0x5761 => (Pointer);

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
    NS_MNT_GET_INFO = 0x8010_b70a => (Out(Encoded));
    NS_MNT_GET_NEXT = 0x8010_b70b => (Out(Encoded));
    NS_MNT_GET_PREV = 0x8010_b70c => (Out(Encoded));
    NS_GET_ID = 0x8008_b70d => (out(8));

    // Process descriptors.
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
    PIDFD_GET_INFO = 0xc058_ff0b => (Out(Encoded));

    // The files `maps` and `pagemap` of /proc.
    PROCMAP_QUERY = 0xc068_6611 => (MAP_QUERY);
    PAGEMAP_SCAN = 0xc060_6610 => (PAGE_SCAN);
};
