//! Requests for sockets and network interfaces.

use crate::table::notation::*;

const IFREQ: Argument = out(40);
const IFCONF: Argument = nested(16, &[(8, inside(0, 1))]);
/// Its data begins with one of some ninety commands, and a driver decides how long many are.
const ETHTOOL: Argument = nested(40, &[(16, Unstated { most: 1 << 20 })]);
const HARDWARE_STAMPS: Argument = nested(40, &[(16, Fixed(12))]);
const IWREQ: Argument = out(32);
const IWREQ_DATA: Argument = nested(32, &[(16, Unstated { most: 1 << 16 })]);

pub const REQUESTS: Variants = variants! { ioctl(Fd, Hex):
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
    IOCTL_VM_SOCKETS_GET_LOCAL_CID = 0x7b9 => (out(4));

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
    SIOCETHTOOL = 0x8946 => (ETHTOOL);
    SIOCGMIIPHY = 0x8947 => (IFREQ);
    SIOCGMIIREG = 0x8948 => (IFREQ);
    SIOCDARP = 0x8953 => (Pointer);
    SIOCGARP = 0x8954 => (out(68));
    SIOCSARP = 0x8955 => (Pointer);
    SIOCGIFMAP = 0x8970 => (IFREQ);
    SIOCSIFMAP = 0x8971 => (Pointer);
    SIOCSIFMETRIC = 0x891e => (Pointer);
    SIOCSIFHWBROADCAST = 0x8937 => (Pointer);
    SIOCGIFPFLAGS = 0x8935 => (IFREQ);
    SIOCSIFPFLAGS = 0x8934 => (Pointer);
    SIOCSMIIREG = 0x8949 => (Pointer);
    SIOCSHWTSTAMP = 0x89b0 => (HARDWARE_STAMPS);
    SIOCGHWTSTAMP = 0x89b1 => (HARDWARE_STAMPS);
    SIOCGIFCOUNT = 0x8938 => ().absent(libc::ENOTTY);
    SIOCGIFMEM = 0x891f => ().absent(libc::ENOTTY);

    // Bridges and bonds.
    SIOCBRADDBR = 0x89a0 => (Path);
    SIOCBRDELBR = 0x89a1 => (Path);
    SIOCBRADDIF = 0x89a2 => (Pointer);
    SIOCBRDELIF = 0x89a3 => (Pointer);
    SIOCBONDENSLAVE = 0x8990 => (Pointer);
    SIOCBONDRELEASE = 0x8991 => (Pointer);
    SIOCBONDCHANGEACTIVE = 0x8995 => (Pointer);
    SIOCBONDSLAVEINFOQUERY = 0x8993 => (nested(40, &[(16, Fixed(28))]));
    SIOCBONDINFOQUERY = 0x8994 => (nested(40, &[(16, Fixed(12))]));

    // Wireless interfaces.
    SIOCGIWNAME = 0x8b01 => (IWREQ);
    SIOCGIWFREQ = 0x8b05 => (IWREQ);
    SIOCGIWMODE = 0x8b07 => (IWREQ);
    SIOCGIWAP = 0x8b15 => (IWREQ);
    SIOCGIWRATE = 0x8b21 => (IWREQ);
    SIOCGIWTXPOW = 0x8b27 => (IWREQ);
    SIOCGIWRANGE = 0x8b0b => (IWREQ_DATA);
    SIOCGIWSTATS = 0x8b0f => (IWREQ_DATA);
    SIOCGIWESSID = 0x8b1b => (IWREQ_DATA);

    // Tunnels.
    TUNSETIFF = 0x4004_54ca => (IFREQ);
    TUNSETPERSIST = 0x4004_54cb => (Int);
    TUNSETOWNER = 0x4004_54cc => (Int);
    TUNSETGROUP = 0x4004_54ce => (Int);
    TUNGETFEATURES = 0x8004_54cf => (out(4));
    TUNSETOFFLOAD = 0x4004_54d0 => (Hex);
    TUNGETIFF = 0x8004_54d2 => (IFREQ);
    TUNSETNOCSUM = 0x4004_54c8 => (Int);
    TUNSETLINK = 0x4004_54cd => (Int);
    TUNSETTXFILTER = 0x4004_54d1 => (Pointer);
    TUNGETSNDBUF = 0x8004_54d3 => (out(4));
    TUNSETSNDBUF = 0x4004_54d4 => (Pointer);
    TUNATTACHFILTER = 0x4010_54d5 => (Pointer);
    TUNDETACHFILTER = 0x4010_54d6 => ();
    TUNGETFILTER = 0x8010_54db => (out(16));
    TUNGETVNETHDRSZ = 0x8004_54d7 => (out(4));
    TUNSETVNETHDRSZ = 0x4004_54d8 => (Pointer);
    TUNSETQUEUE = 0x4004_54d9 => (Pointer);
    TUNSETIFINDEX = 0x4004_54da => (Pointer);
    TUNSETVNETLE = 0x4004_54dc => (Pointer);
    TUNGETVNETLE = 0x8004_54dd => (out(4));
    TUNSETCARRIER = 0x4004_54e2 => (Pointer);
    TUNGETDEVNETNS = 0x54e3 => ();
};
