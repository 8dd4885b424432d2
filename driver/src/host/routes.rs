//! Which interfaces carry routes, by rtnetlink(7). `/proc/net/route` would show only the main
//! table, and only a route's first next hop.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const RTM_GETNEXTHOP: u16 = 106;
const NHA_ID: u16 = 1;
const NHA_OIF: u16 = 5;
/// The sizes of `nlmsghdr`, `rtmsg`, `nhmsg`, `rtnexthop` and `rtattr`.
const MESSAGE_HEADER_BYTES: usize = 16;
const ROUTE_HEADER_BYTES: usize = 12;
const NEXT_HOP_HEADER_BYTES: usize = 8;
const PATH_HEADER_BYTES: usize = 8;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// Twice the most that the kernel puts in one datagram of a dump.
const DATAGRAM_BYTES: usize = 64 << 10;

/// For the index of each interface that carries any, the first of its routes, in words.
pub(super) type Routes = BTreeMap<u32, String>;

/// Looks through every table of this network namespace.
pub(super) fn dump() -> io::Result<Routes> {
    let mut routes = Routes::new();
    // A request that names no address family is answered for all.
    for_each(libc::RTM_GETROUTE, ROUTE_HEADER_BYTES, |route| add_route(&mut routes, route))?;
    // With `nexthop_compat_mode` off, a route names only one of these, and no interface.
    match for_each(RTM_GETNEXTHOP, NEXT_HOP_HEADER_BYTES, |hop| add_next_hop(&mut routes, hop)) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::OPNOTSUPP) => Err(error),
        _ => Ok(routes),
    }
}

/// Asks for a dump, and visits the body of each message in it.
fn for_each(request: u16, header_bytes: usize, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let len_bytes = MESSAGE_HEADER_BYTES + header_bytes;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut message =
        [&(len_bytes as u32).to_ne_bytes()[..], &request.to_ne_bytes(), &flags.to_ne_bytes()]
            .concat();
    message.resize(len_bytes, 0);
    net::send(&socket, &message, SendFlags::empty())?;

    let mut datagram = vec![0; DATAGRAM_BYTES];
    loop {
        let (len, _) = retry_on_intr(|| net::recv(&socket, &mut datagram[..], RecvFlags::empty()))?;
        for (header, body) in records(&datagram[..len], MESSAGE_HEADER_BYTES, word) {
            if !matches!(half(&header[4..]).into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                visit(body);
                continue;
            }
            return match word(body).wrapping_neg() {
                0 => Ok(()),
                errno => Err(io::Error::from_raw_os_error(errno as i32)),
            };
        }
    }
}

fn add_route(routes: &mut Routes, message: &[u8]) {
    let Some((header, rest)) = message.split_first_chunk::<ROUTE_HEADER_BYTES>() else { return };
    let [family, prefix_len, _, _, short_table, ..] = *header;
    let destination = attribute(rest, libc::RTA_DST).unwrap_or_default();
    let destination = match family.into() {
        libc::AF_INET => Ipv4Addr::from(destination.try_into().unwrap_or([0; 4])).to_string(),
        libc::AF_INET6 => match Ipv6Addr::from(destination.try_into().unwrap_or([0; 16])) {
            // Every link that is up has these.
            ip if ip.is_unicast_link_local() || ip.is_multicast() => return,
            ip => ip.to_string(),
        },
        _ => return,
    };
    let table = match attribute(rest, libc::RTA_TABLE).map_or(short_table.into(), word) {
        table if table == u32::from(libc::RT_TABLE_MAIN) => String::new(),
        table if table == u32::from(libc::RT_TABLE_LOCAL) => " in table local".into(),
        table => format!(" in table {table}"),
    };
    let paths = attribute(rest, libc::RTA_MULTIPATH).unwrap_or_default();
    let paths = records(paths, PATH_HEADER_BYTES, half).map(|(path, _)| word(&path[4..]));
    for interface in paths.chain(attribute(rest, libc::RTA_OIF).map(word)) {
        let describe = || format!("the route to {destination}/{prefix_len}{table}");
        routes.entry(interface).or_insert_with(describe);
    }
}

fn add_next_hop(routes: &mut Routes, message: &[u8]) {
    let rest = message.get(NEXT_HOP_HEADER_BYTES..).unwrap_or_default();
    if let Some((id, interface)) = attribute(rest, NHA_ID).zip(attribute(rest, NHA_OIF)) {
        let describe = || format!("the routes through next hop {}", word(id));
        routes.entry(word(interface)).or_insert_with(describe);
    }
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let is_wanted = |header: &[u8]| half(&header[2..]) & libc::NLA_TYPE_MASK as u16 == kind;
    records(attributes, ATTRIBUTE_HEADER_BYTES, half)
        .find_map(|(header, value)| is_wanted(header).then_some(value))
}

/// Splits records that start with their length and are padded to 4 bytes into header and body.
fn records<L: TryInto<usize>>(
    mut rest: &[u8],
    header_bytes: usize,
    len_of: fn(&[u8]) -> L,
) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let record = rest.get(..len_of(rest).try_into().ok()?)?;
        rest = rest.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        record.split_at_checked(header_bytes)
    })
}

fn half(bytes: &[u8]) -> u16 {
    bytes.first_chunk().copied().map_or(0, u16::from_ne_bytes)
}

fn word(bytes: &[u8]) -> u32 {
    bytes.first_chunk().copied().map_or(0, u32::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use libc::{AF_INET, AF_INET6, RTA_DST, RTA_MULTIPATH, RTA_OIF, RTA_TABLE};

    use super::*;
    use crate::host::kernel::{Kernel, Linux};

    fn with_attributes(mut message: Vec<u8>, attributes: &[(u16, &[u8])]) -> Vec<u8> {
        for (kind, value) in attributes {
            message.extend((value.len() as u16 + 4).to_ne_bytes());
            message.extend(kind.to_ne_bytes());
            message.extend(*value);
        }
        message
    }

    fn route(family: i32, prefix_len: u8, attributes: &[(u16, &[u8])]) -> Vec<u8> {
        let header = vec![family as u8, prefix_len, 0, 0, libc::RT_TABLE_MAIN, 0, 0, 1, 0, 0, 0, 0];
        with_attributes(header, attributes)
    }

    fn multipath() -> Vec<u8> {
        let path = |index: u32| [&8_u16.to_ne_bytes()[..], &[0, 0], &index.to_ne_bytes()].concat();
        let paths = [path(2), path(3)].concat();
        route(AF_INET, 0, &[(RTA_TABLE, &1000_u32.to_ne_bytes()), (RTA_MULTIPATH, &paths)])
    }

    fn found(add: fn(&mut Routes, &[u8]), message: &[u8]) -> Vec<String> {
        let mut routes = Routes::new();
        add(&mut routes, message);
        routes.iter().map(|(index, route)| format!("{index}: {route}")).collect()
    }

    #[test]
    fn every_path_of_a_route_counts_in_any_table() {
        let expected = [2, 3].map(|index| format!("{index}: the route to 0.0.0.0/0 in table 1000"));
        assert_eq!(found(add_route, &multipath()), expected);
    }

    #[test]
    fn ipv6_routes_count_but_for_those_that_every_link_has() {
        let to = |ip: &str, prefix_len| {
            let ip = ip.parse::<Ipv6Addr>().unwrap().octets();
            let attributes = [(RTA_DST, &ip[..]), (RTA_OIF, &5_u32.to_ne_bytes())];
            found(add_route, &route(AF_INET6, prefix_len, &attributes))
        };
        assert_eq!(to("2001:db8::", 32), ["5: the route to 2001:db8::/32"]);
        assert!(to("fe80::", 64).is_empty() && to("ff00::", 8).is_empty());
    }

    #[test]
    fn a_next_hop_object_counts() {
        let attributes = [(NHA_ID, &9_u32.to_ne_bytes()[..]), (NHA_OIF, &4_u32.to_ne_bytes())];
        let message = with_attributes(vec![0; NEXT_HOP_HEADER_BYTES], &attributes);
        assert_eq!(found(add_next_hop, &message), ["4: the routes through next hop 9"]);
    }

    #[test]
    fn a_message_that_is_cut_short_yields_nothing() {
        let message = multipath();
        assert!((0..message.len()).all(|len| found(add_route, &message[..len]).is_empty()));
    }

    #[test]
    fn the_kernel_reports_the_loopback_routes_which_are_outside_the_main_table() {
        let loopback = Linux.interface_index("lo").unwrap();
        assert!(dump().unwrap()[&loopback].starts_with("the route to "));
    }
}
