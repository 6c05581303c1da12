//! Sockets.

use super::notation::*;
use super::refused::WRITES_LATER;
use libc::ENOPROTOOPT;

const SOCKLEN: Argument = out(4);
const OPTION: Argument = behind(4);
// For source filters, the kernel trusts the count in the structure over the option's length.
const IP_MSFILTER: Argument = Out(Inside { offset: 12, unit: 4, header: 16 });
const GROUP_FILTER: Argument = Out(Inside { offset: 140, unit: 128, header: 144 });
// A firewall table points to room for the counters of the one that it replaces.
const IP_TABLE: Argument = nested(96, &[(88, inside(84, 16))]);
const ARP_TABLE: Argument = nested(80, &[(72, inside(68, 16))]);
const BRIDGE_TABLE: Argument = nested(120, &[(104, inside(96, 16)), (112, inside(40, 1))]);
const SUBFLOWS: Length = Unstated { most: 64 << 10 };
const MPTCP_FULL_INFO: Argument =
    Nested { size: Behind { argument: 4, unit: 1 }, pointers: &[(24, SUBFLOWS), (32, SUBFLOWS)] };
const MSG_TRUNC: u64 = 0x20;

pub const CALLS: Calls = calls! {
    41 socket(FAMILY, SOCKET_TYPE, Int);
    53 socketpair(FAMILY, SOCKET_TYPE, Int, out(8));
    49 bind(Fd, Address { length: 2 }, Int);
    50 listen(Fd, Int);
    42 connect(Fd, Address { length: 2 }, Int).blocks();
    43 accept(Fd, address(2), SOCKLEN).blocks();
    288 accept4(Fd, address(2), SOCKLEN, SOCKET_FLAGS).blocks();
    48 shutdown(Fd, SHUTDOWN);
    51 getsockname(Fd, address(2), SOCKLEN);
    52 getpeername(Fd, address(2), SOCKLEN);

    44 sendto(Fd, Sent { length: 2 }, Size, MESSAGE_FLAGS, Address { length: 5 }, Int).on_stream();
    46 sendmsg(Fd, SentMessage, MESSAGE_FLAGS).on_stream();
    307 sendmmsg(Fd, SentMessages { count: 2 }, Int, MESSAGE_FLAGS).on_stream();
    45 recvfrom(Fd, Pointer, Size, MESSAGE_FLAGS, Pointer, Pointer).split(3, MSG_TRUNC, RECVFROM);
    47 recvmsg(Fd, Pointer, MESSAGE_FLAGS).split(2, MSG_TRUNC, RECVMSG);
    299 recvmmsg(Fd, Pointer, Int, MESSAGE_FLAGS, Pointer).split(3, MSG_TRUNC, RECVMMSG);

    54 setsockopt(Fd, LEVEL, Int, Pointer, Int).split(1, INT, SET_BY_LEVEL);
    55 getsockopt(Fd, LEVEL, Int, Pointer, Pointer).split(1, INT, GET_BY_LEVEL);
};

// With `MSG_TRUNC`, TCP discards the bytes that the result counts, and leaves the buffer as it was.
const RECVFROM: Variants = variants! {
    recvfrom(Fd, filled(2), Size, MESSAGE_FLAGS, address(5), SOCKLEN):
    MSG_TRUNC = MSG_TRUNC => ().on_stream().may_skip();
    other = ANY => ().on_stream();
};

const RECVMSG: Variants = variants! { recvmsg(Fd, FilledMessage, MESSAGE_FLAGS):
    MSG_TRUNC = MSG_TRUNC => ().on_stream().may_skip();
    other = ANY => ().on_stream();
};

const RECVMMSG: Variants = variants! {
    recvmmsg(Fd, FilledMessages { count: 2 }, Int, MESSAGE_FLAGS, TIMESPEC):
    MSG_TRUNC = MSG_TRUNC => ().on_stream().may_skip();
    other = ANY => ().on_stream();
};

// Most options only read their value.
const SET_BY_LEVEL: Variants = variants! { setsockopt(Fd, LEVEL):
    SOL_SOCKET = 1 => (SOCKET_OPTION, Pointer, Int);
    SOL_TCP = 6 => (TCP_OPTION, Pointer, Int);
    SOL_IP = 0 => (Int, Pointer, Int).split(2, INT, SET_IP);
    SOL_IPV6 = 41 => (Int, Pointer, Int).split(2, INT, SET_IPV6);
    SOL_RDS = 276 => (Int, Pointer, Int).refused(ENOPROTOOPT, WRITES_LATER);
    SOL_XDP = 283 => (Int, Pointer, Int).refused(ENOPROTOOPT, WRITES_LATER);
    other = ANY => (Int, Pointer, Int);
};

const SET_IP: Variants = variants! { setsockopt(Fd, LEVEL, Int):
    IPT_SO_SET_REPLACE = 64 => (IP_TABLE, Int);
    ARPT_SO_SET_REPLACE = 96 => (ARP_TABLE, Int);
    EBT_SO_SET_ENTRIES = 128 => (BRIDGE_TABLE, Int);
    other = ANY => (Pointer, Int);
};

const SET_IPV6: Variants = variants! { setsockopt(Fd, LEVEL, Int):
    IP6T_SO_SET_REPLACE = 64 => (IP_TABLE, Int);
    other = ANY => (Pointer, Int);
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
    SO_GET_FILTER = 26 => (Out(Behind { argument: 4, unit: 8 }), SOCKLEN);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_TCP: Variants = variants! { getsockopt(Fd, LEVEL, TCP_OPTION):
    TCP_ZEROCOPY_RECEIVE = 35 => (Pointer, Pointer)
        .refused(ENOPROTOOPT, "it changes mappings behind the recorder");
    // Its length is that of one key, and the first key says how many follow.
    TCP_AO_GET_KEYS = 41 => (Out(Unstated { most: 1 << 20 }), SOCKLEN);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_IP: Variants = variants! { getsockopt(Fd, LEVEL, Int):
    IP_MSFILTER = 41 => (IP_MSFILTER, SOCKLEN);
    MCAST_MSFILTER = 48 => (GROUP_FILTER, SOCKLEN);
    EBT_SO_GET_ENTRIES = 129 => (BRIDGE_TABLE, SOCKLEN);
    EBT_SO_GET_INIT_ENTRIES = 131 => (BRIDGE_TABLE, SOCKLEN);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_IPV6: Variants = variants! { getsockopt(Fd, LEVEL, Int):
    MCAST_MSFILTER = 48 => (GROUP_FILTER, SOCKLEN);
    other = ANY => (OPTION, SOCKLEN);
};

const GET_MPTCP: Variants = variants! { getsockopt(Fd, LEVEL, Int):
    MPTCP_FULL_INFO = 4 => (MPTCP_FULL_INFO, SOCKLEN);
    other = ANY => (OPTION, SOCKLEN);
};
