//! The kernel's default route.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The router through which `interface` reaches everything else of `ip`'s family, in this thread's
/// network namespace.
pub(super) fn default_gateway(interface: &str, ip: IpAddr) -> Option<IpAddr> {
    let table = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}")).ok();
    match ip {
        IpAddr::V4(_) => find(&table("route")?, interface).map(IpAddr::V4),
        IpAddr::V6(_) => find_ipv6(&table("ipv6_route")?, interface).map(IpAddr::V6),
    }
}

fn find_ipv6(table: &str, interface: &str) -> Option<Ipv6Addr> {
    let default_route = |line: &str| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let &[_, "00", _, _, gateway, metric, _, _, _, name] = &columns[..] else { return None };
        let gateway = Ipv6Addr::from_bits(u128::from_str_radix(gateway, 16).ok()?);
        (name == interface && !gateway.is_unspecified())
            .then_some((u32::from_str_radix(metric, 16).ok()?, gateway))
    };
    table.lines().filter_map(default_route).min().map(|(_, gateway)| gateway)
}

fn find(table: &str, interface: &str) -> Option<Ipv4Addr> {
    let default_route = |line: &str| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let &[name, _, gateway, _, _, _, metric, "00000000", ..] = &columns[..] else {
            return None;
        };
        // The kernel prints the address's bytes as a number in this machine's order.
        let gateway = Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes());
        (name == interface && !gateway.is_unspecified())
            .then_some((metric.parse::<u32>().ok()?, gateway))
    };
    table.lines().filter_map(default_route).min().map(|(_, gateway)| gateway)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_that_of_the_interfaces_best_default_route() {
        let route = |name, host, metric, mask: u32| {
            let gateway = u32::from_ne_bytes([192, 0, 2, host]);
            format!("{name}\t00000000\t{gateway:08X}\t0003\t0\t0\t{metric}\t{mask:08X}\t0\t0\t0\n")
        };
        let table = [
            "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
                .into(),
            route("eth0", 1, 600, 0),
            route("eth0", 2, 100, 0),
            route("eth0", 3, 0, 0xFF),
            route("eth1", 4, 0, 0),
        ]
        .concat();
        assert_eq!(find(&table, "eth0"), Some(Ipv4Addr::new(192, 0, 2, 2)));
        assert_eq!(find(&table, "lo"), None);
    }

    #[test]
    fn so_it_is_for_ipv6() {
        let route = |prefix_len: u8, gateway: u128, metric: u32| {
            let any = "0".repeat(32);
            format!("{any} {prefix_len:02x} {any} 00 {gateway:032x} {metric:08x} 1 0 3  eth0\n")
        };
        let table = [route(0, 1, 1024), route(0, 2, 256), route(64, 3, 0), route(0, 0, 0)].concat();
        assert_eq!(find_ipv6(&table, "eth0"), Some(Ipv6Addr::from_bits(2)));
        assert_eq!(find_ipv6(&table, "lo"), None);
    }
}
