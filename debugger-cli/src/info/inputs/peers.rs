//! Socket addresses as text.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

/// Such as `127.0.0.1:80` or `unix:/run/socket`. `None` if `bytes` name nobody.
pub fn address(bytes: &[u8]) -> Option<Vec<u8>> {
    let (family, rest) = bytes.split_first_chunk()?;
    let with_port = |host| {
        Some(SocketAddr::new(host, u16::from_be_bytes(*rest.first_chunk()?)).to_string().into())
    };
    match (i32::from(u16::from_le_bytes(*family)), rest) {
        (libc::AF_UNSPEC, _) => None,
        (libc::AF_UNIX, []) => Some(b"unix:(unnamed)".into()),
        (libc::AF_UNIX, [0, name @ ..]) => Some([b"unix:@", name].concat()),
        (libc::AF_UNIX, path) => Some([b"unix:", path.split(|byte| *byte == 0).next()?].concat()),
        (libc::AF_INET, _) => with_port(Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?).into()),
        (libc::AF_INET6, _) => {
            with_port(Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into())
        }
        (libc::AF_NETLINK, _) => Some(b"netlink".into()),
        (family, _) => Some(format!("family {family}").into()),
    }
}
