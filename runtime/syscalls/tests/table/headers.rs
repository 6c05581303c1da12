//! Has the C compiler compare numbers and sizes with the kernel's headers. What is newer than the
//! installed headers goes unchecked, unless `CPATH` names newer ones.

use crate::entries;
use retake_syscalls::{Argument, Length, calls};
use std::io::Write;
use std::process::{Command, Stdio};

const HEADERS: &str = "asm/unistd.h asm/ioctls.h asm/termbits.h asm/termios.h asm/stat.h \
    asm/statfs.h asm/prctl.h asm/signal.h asm/siginfo.h asm/socket.h linux/sockios.h linux/fs.h \
    linux/fcntl.h linux/fiemap.h linux/futex.h linux/prctl.h linux/keyctl.h linux/seccomp.h \
    linux/shm.h linux/sem.h linux/msg.h linux/mqueue.h linux/quota.h linux/random.h linux/rtc.h \
    linux/nsfs.h linux/loop.h linux/blkpg.h linux/blkzoned.h linux/hdreg.h linux/kd.h linux/vt.h \
    linux/serial.h linux/if_tun.h linux/if_arp.h linux/wireless.h linux/in.h linux/timerfd.h \
    linux/time.h linux/timex.h linux/times.h linux/resource.h linux/utsname.h linux/sysinfo.h \
    linux/stat.h linux/eventpoll.h linux/poll.h linux/capability.h linux/dqblk_xfs.h \
    linux/fsmap.h linux/fsverity.h linux/btrfs.h linux/f2fs.h linux/msdos_fs.h linux/fuse.h \
    linux/cdrom.h linux/fd.h linux/filter.h linux/inotify.h linux/watch_queue.h linux/vm_sockets.h \
    linux/pidfd.h linux/ext4.h linux/mman.h linux/if_bonding.h linux/net_tstamp.h \
    linux/netfilter_ipv4/ip_tables.h linux/netfilter_ipv6/ip6_tables.h \
    linux/netfilter_arp/arp_tables.h linux/netfilter_bridge/ebtables.h";

/// A row, one of its arguments, and the type of the structure or array item behind that.
const TYPES: &[(&str, usize, &str)] = &[
    ("stat", 1, "struct stat"),
    ("statx", 4, "struct statx"),
    ("statfs", 1, "struct statfs"),
    ("uname", 0, "struct new_utsname"),
    ("sysinfo", 0, "struct sysinfo"),
    ("times", 0, "struct tms"),
    ("wait4", 3, "struct rusage"),
    ("waitid", 2, "siginfo_t"),
    ("prlimit64", 3, "struct rlimit64"),
    ("capget", 1, "struct __user_cap_data_struct[2]"),
    ("rt_sigaction", 2, "struct sigaction"),
    ("rt_sigprocmask", 2, "sigset_t"),
    ("sigaltstack", 1, "stack_t"),
    ("adjtimex", 0, "struct __kernel_timex"),
    ("getitimer", 1, "struct itimerval"),
    ("timer_gettime", 1, "struct itimerspec"),
    ("poll", 0, "struct pollfd"),
    ("epoll_wait", 1, "struct epoll_event"),
    ("mq_getsetattr", 2, "struct mq_attr"),
    ("fcntl F_GETLK", 2, "struct flock"),
    ("fcntl F_GETOWN_EX", 2, "struct f_owner_ex"),
    ("shmctl IPC_STAT", 2, "struct shmid64_ds"),
    ("shmctl IPC_INFO", 2, "struct shminfo64"),
    ("shmctl SHM_INFO", 2, "struct shm_info"),
    ("semctl IPC_STAT", 3, "struct semid64_ds"),
    ("semctl IPC_INFO", 3, "struct seminfo"),
    ("msgctl IPC_STAT", 2, "struct msqid64_ds"),
    ("msgctl IPC_INFO", 2, "struct msginfo"),
    ("quotactl Q_GETINFO", 3, "struct if_dqinfo"),
    ("quotactl Q_GETQUOTA", 3, "struct if_dqblk"),
    ("quotactl Q_GETNEXTQUOTA", 3, "struct if_nextdqblk"),
    ("keyctl KEYCTL_PKEY_QUERY", 4, "struct keyctl_pkey_query"),
    ("seccomp SECCOMP_GET_NOTIF_SIZES", 2, "struct seccomp_notif_sizes"),
    ("ioctl TCGETS", 2, "struct termios"),
    ("ioctl TCGETA", 2, "struct termio"),
    ("ioctl TIOCGWINSZ", 2, "struct winsize"),
    ("ioctl TIOCGSERIAL", 2, "struct serial_struct"),
    ("ioctl TIOCGRS485", 2, "struct serial_rs485"),
    ("ioctl TIOCGICOUNT", 2, "struct serial_icounter_struct"),
    ("ioctl VT_GETMODE", 2, "struct vt_mode"),
    ("ioctl VT_GETSTATE", 2, "struct vt_stat"),
    ("ioctl SIOCGIFNAME", 2, "struct ifreq"),
    ("ioctl SIOCGIFCONF", 2, "struct ifconf"),
    ("ioctl SIOCGARP", 2, "struct arpreq"),
    ("ioctl SIOCGIWNAME", 2, "struct iwreq"),
    ("ioctl FS_IOC_FIEMAP", 2, "struct fiemap_extent"),
    ("ioctl FIDEDUPERANGE", 2, "struct file_dedupe_range_info"),
    ("ioctl HDIO_GETGEO", 2, "struct hd_geometry"),
    ("ioctl LOOP_GET_STATUS64", 2, "struct loop_info64"),
    ("ioctl LOOP_GET_STATUS", 2, "struct loop_info"),
    ("ioctl KDGKBENT", 2, "struct kbentry"),
    ("ioctl KDGKBSENT", 2, "struct kbsentry"),
    ("ioctl KDGKBDIACR", 2, "struct kbdiacrs"),
    ("ioctl KDGETKEYCODE", 2, "struct kbkeycode"),
    ("ioctl KDKBDREP", 2, "struct kbd_repeat"),
    ("ioctl FS_IOC_GETFSMAP", 2, "struct fsmap"),
    ("ioctl BLKREPORTZONE", 2, "struct blk_zone"),
    ("ioctl BTRFS_IOC_SPACE_INFO", 2, "struct btrfs_ioctl_space_info"),
    ("quotactl Q_XGETQUOTA", 3, "struct fs_disk_quota"),
    ("quotactl Q_XGETQSTAT", 3, "struct fs_quota_stat"),
    ("quotactl Q_XGETQSTATV", 3, "struct fs_quota_statv"),
    ("getsockopt SOL_IP MCAST_MSFILTER", 3, "struct __kernel_sockaddr_storage"),
];

/// A row with a nested argument, its type, and the fields of its first pointer and of the count
/// that goes with that.
const POINTERS: &[(&str, &str, &str, Option<&str>)] = &[
    ("ioctl SIOCGIFCONF", "ifconf", "ifc_buf", Some("ifc_len")),
    ("ioctl SIOCETHTOOL", "ifreq", "ifr_data", None),
    ("ioctl SIOCGHWTSTAMP", "ifreq", "ifr_data", None),
    ("ioctl SIOCGIWESSID", "iwreq", "u.essid.pointer", None),
    ("ioctl GIO_UNIMAP", "unimapdesc", "entries", None),
    ("ioctl FS_IOC_READ_VERITY_METADATA", "fsverity_read_metadata_arg", "buf_ptr", Some("length")),
    ("setsockopt SOL_IP IPT_SO_SET_REPLACE", "ipt_replace", "counters", Some("num_counters")),
    ("setsockopt SOL_IP ARPT_SO_SET_REPLACE", "arpt_replace", "counters", Some("num_counters")),
    ("setsockopt SOL_IP EBT_SO_SET_ENTRIES", "ebt_replace", "counters", Some("num_counters")),
    ("setsockopt SOL_IPV6 IP6T_SO_SET_REPLACE", "ip6t_replace", "counters", Some("num_counters")),
];

/// Keeps the C library's types, which clash with the kernel's, out of the kernel's headers.
const PRELUDE: &str = "#define _SYS_SOCKET_H\n#define _UNISTD_H\n#define _SYS_TIME_H\n\
    #define __NETINET_IF_ETHER_H\n\
    #include <stddef.h>\ntypedef unsigned short sa_family_t;\n\
    struct sockaddr { sa_family_t family; char data[14]; };\n";

fn assert_compiles(assertions: &str) {
    let include = |name| format!("#if __has_include(<{name}>)\n#include <{name}>\n#endif\n");
    let includes: String = HEADERS.split(' ').map(include).collect();
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler named cc");
    let source = format!("{PRELUDE}{includes}{assertions}");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn constant(name: &str, value: u64) -> String {
    format!("#ifdef {name}\n_Static_assert({name} == {value}, \"{name}\");\n#endif\n")
}

#[test]
fn call_numbers_match() {
    let assertions: String =
        calls().map(|(number, row)| constant(&format!("__NR_{}", row.name), number)).collect();
    // A misspelt name would be skipped like a new one, so those of Linux 4.18 must exist.
    let old = calls().filter(|(number, _)| *number <= 334);
    let uses: String = old.map(|(_, row)| format!("__NR_{}, ", row.name)).collect();
    assert_compiles(&format!("{assertions}int old[] = {{ {uses} }};\n"));
}

#[test]
fn selectors_match() {
    let mut assertions = String::new();
    for entry in entries() {
        match entry.path.last() {
            // Its size depends on the version of the headers.
            Some(variant) if variant.ignored == Length::ENCODED_BITS => {}
            Some(variant) if variant.is_constant() => {
                let shift = if entry.row.name.starts_with("quotactl") { 8 } else { 0 };
                assertions += &constant(variant.name, variant.selector >> shift);
            }
            _ => {}
        }
    }
    assert_compiles(&assertions);
}

/// These are not macros, so only those of Linux 5.3 are tried.
#[test]
fn bpf_commands_match() {
    let entries = entries();
    let commands = entries.iter().filter(|entry| entry.row.name == "bpf");
    let old = commands.filter_map(|entry| entry.path.first()).filter(|it| it.selector <= 22);
    let facts: String = old.map(|it| format!("{} == {} && ", it.name, it.selector)).collect();
    assert_compiles(&format!("#include <linux/bpf.h>\n_Static_assert({facts}1, \"bpf\");\n"));
}

#[test]
fn structure_sizes_match() {
    let entries = entries();
    let mut assertions = String::new();
    for &(title, index, c_type) in TYPES {
        let entry = entries.iter().find(|entry| entry.title() == title).expect(title);
        let size = match entry.row.arguments[index] {
            Argument::Out(Length::Fixed(size))
            | Argument::Nested { size: Length::Fixed(size), .. } => size,
            Argument::Out(
                Length::CountedInt { unit, .. }
                | Length::Inside { unit, .. }
                | Length::InsideLong { unit, .. },
            )
            | Argument::Filled { unit, .. } => unit,
            other => panic!("{title} has {other:?}"),
        };
        assertions += &format!("_Static_assert(sizeof({c_type}) == {size}, \"{title}\");\n");
    }
    assert_compiles(&assertions);
}

#[test]
fn nested_pointers_match() {
    let entries = entries();
    let mut assertions = String::new();
    for &(title, name, pointer, count) in POINTERS {
        let entry = entries.iter().find(|entry| entry.title() == title).expect(title);
        let nested = entry.row.arguments.iter().find_map(|argument| match *argument {
            Argument::Nested { size: Length::Fixed(size), pointers } => Some((size, pointers[0])),
            _ => None,
        });
        let (size, (at, length)) = nested.expect(title);
        let mut facts = format!(
            "sizeof(struct {name}) == {size} && offsetof(struct {name}, {pointer}) == {at}"
        );
        if let Length::Inside { offset, .. } | Length::InsideLong { offset, .. } = length {
            facts += &format!(" && offsetof(struct {name}, {}) == {offset}", count.expect(title));
        }
        assertions += &format!("_Static_assert({facts}, \"{title}\");\n");
    }
    assert_compiles(&assertions);
}
