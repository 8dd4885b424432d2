//! The kernel's default route.

use std::net::Ipv4Addr;

/// The router through which `interface` reaches everything else, in this thread's network namespace.
pub(super) fn default_gateway(interface: &str) -> Option<Ipv4Addr> {
    find(&std::fs::read_to_string("/proc/thread-self/net/route").ok()?, interface)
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
}
