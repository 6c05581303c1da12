//! Sockets.

use super::notation::*;
use super::refused::{UNDESCRIBED, WRITES_LATER};
use libc::ENOPROTOOPT;

const SOCKLEN: Argument = out(4);
const OPTION: Argument = behind(4);
// For source filters, the kernel trusts the count in the structure over the option's length.
const IP_MSFILTER: Argument = Out(Inside { offset: 12, unit: 4, header: 16 });
const GROUP_FILTER: Argument = Out(Inside { offset: 140, unit: 128, header: 144 });

pub const CALLS: Calls = calls! {
    41 socket(FAMILY, SOCKET_TYPE, Int);
    53 socketpair(FAMILY, SOCKET_TYPE, Int, out(8));
    49 bind(Fd, Address { length: 2 }, Int);
    50 listen(Fd, Int);
    42 connect(Fd, Address { length: 2 }, Int).blocks();
    43 accept(Fd, behind(2), SOCKLEN).blocks();
    288 accept4(Fd, behind(2), SOCKLEN, SOCKET_FLAGS).blocks();
    48 shutdown(Fd, SHUTDOWN);
    51 getsockname(Fd, behind(2), SOCKLEN);
    52 getpeername(Fd, behind(2), SOCKLEN);

    44 sendto(Fd, Sent { length: 2 }, Size, MESSAGE_FLAGS, Address { length: 5 }, Int).on_stream();
    46 sendmsg(Fd, SentMessage, MESSAGE_FLAGS).on_stream();
    307 sendmmsg(Fd, SentMessages { count: 2 }, Int, MESSAGE_FLAGS).on_stream();
    45 recvfrom(Fd, Pointer, Size, MESSAGE_FLAGS, Pointer, Pointer).split(3, 0x20, RECVFROM);
    47 recvmsg(Fd, FilledMessage, MESSAGE_FLAGS).on_stream();
    299 recvmmsg(Fd, FilledMessages { count: 2 }, Int, MESSAGE_FLAGS, TIMESPEC).on_stream();

    54 setsockopt(Fd, LEVEL, Int, Pointer, Int).split(1, INT, SET_BY_LEVEL);
    55 getsockopt(Fd, LEVEL, Int, Pointer, Pointer).split(1, INT, GET_BY_LEVEL);
};

const RECVFROM: Variants = variants! { recvfrom(Fd):
    // TCP then discards the bytes that the result counts, and leaves the buffer as it was.
    MSG_TRUNC = 0x20 => (Out(bytes(2)), Size, MESSAGE_FLAGS, behind(5), SOCKLEN).on_stream();
    other = ANY => (filled(2), Size, MESSAGE_FLAGS, behind(5), SOCKLEN).on_stream();
};

// Most options only read their value. Those that replace a firewall table also write the old
// table's counters through a pointer in it.
const SET_BY_LEVEL: Variants = variants! { setsockopt(Fd, LEVEL):
    SOL_SOCKET = 1 => (SOCKET_OPTION, Pointer, Int);
    SOL_TCP = 6 => (TCP_OPTION, Pointer, Int);
    SOL_IP = 0 => (Int, Pointer, Int).split(2, INT, SET_IP);
    SOL_IPV6 = 41 => (Int, Pointer, Int).split(2, INT, SET_IPV6);
    SOL_RDS = 276 => (Int, Pointer, Int).refused(ENOPROTOOPT, WRITES_LATER);
    SOL_XDP = 283 => (Int, Pointer, Int).refused(ENOPROTOOPT, WRITES_LATER);
    other = ANY => (Int, Pointer, Int);
};

const SET_IP: Variants = variants! { setsockopt(Fd, LEVEL, Int, Pointer, Int):
    IPT_SO_SET_REPLACE = 64 => ().refused(ENOPROTOOPT, UNDESCRIBED);
    ARPT_SO_SET_REPLACE = 96 => ().refused(ENOPROTOOPT, UNDESCRIBED);
    EBT_SO_SET_ENTRIES = 128 => ().refused(ENOPROTOOPT, UNDESCRIBED);
    other = ANY => ();
};

const SET_IPV6: Variants = variants! { setsockopt(Fd, LEVEL, Int, Pointer, Int):
    IP6T_SO_SET_REPLACE = 64 => ().refused(ENOPROTOOPT, UNDESCRIBED);
    other = ANY => ();
};

// Most options write no more than the length that they are given. These are the exceptions.
const GET_BY_LEVEL: Variants = variants! { getsockopt(Fd, LEVEL):
    SOL_SOCKET = 1 => (Int, Pointer, Pointer).split(2, INT, GET_SOCKET);
    SOL_TCP = 6 => (Int, Pointer, Pointer).split(2, INT, GET_TCP);
    SOL_IP = 0 => (Int, Pointer, Pointer).split(2, INT, GET_IP);
    SOL_IPV6 = 41 => (Int, Pointer, Pointer).split(2, INT, GET_IPV6);
    SOL_MPTCP = 284 => (Int, Pointer, Pointer).split(2, INT, GET_MPTCP);
    other = ANY => (Int, OPTION, SOCKLEN);
};

const GET_SOCKET: Variants = variants! { getsockopt(Fd, LEVEL, SOCKET_OPTION):
    // Its length counts instructions.
    SO_GET_FILTER = 26 => (Pointer, Pointer).refused(ENOPROTOOPT, UNDESCRIBED);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_TCP: Variants = variants! { getsockopt(Fd, LEVEL, TCP_OPTION):
    TCP_ZEROCOPY_RECEIVE = 35 => (Pointer, Pointer).refused(ENOPROTOOPT, UNDESCRIBED);
    // Its length is that of one key, and the first key says how many follow.
    TCP_AO_GET_KEYS = 41 => (Pointer, Pointer).refused(ENOPROTOOPT, UNDESCRIBED);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_IP: Variants = variants! { getsockopt(Fd, LEVEL, Int):
    IP_MSFILTER = 41 => (IP_MSFILTER, SOCKLEN);
    MCAST_MSFILTER = 48 => (GROUP_FILTER, SOCKLEN);
    EBT_SO_GET_ENTRIES = 129 => (Pointer, Pointer).refused(ENOPROTOOPT, UNDESCRIBED);
    EBT_SO_GET_INIT_ENTRIES = 131 => (Pointer, Pointer).refused(ENOPROTOOPT, UNDESCRIBED);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_IPV6: Variants = variants! { getsockopt(Fd, LEVEL, Int):
    MCAST_MSFILTER = 48 => (GROUP_FILTER, SOCKLEN);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_MPTCP: Variants = variants! { getsockopt(Fd, LEVEL, Int):
    MPTCP_FULL_INFO = 4 => (Pointer, Pointer).refused(ENOPROTOOPT, UNDESCRIBED);
    other = ANY => (OPTION, SOCKLEN);
};
