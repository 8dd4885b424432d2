//! A simulated card whose lossy fabric ends in a TAP, with the kernel's stack on the other side.

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use super::namespace::{Namespace, User};
use super::transfer::{LIMIT, Side, Stage};
use super::{LOSS, TRANSPORTS, check_share_lost};
use crate::command::{Run, Running};
use crate::suite::Summary;

const TAP: &str = "tap0";

/// The addresses of one version of IP.
struct Subnet {
    name: &'static str,
    /// For `sim serve`.
    options: &'static [&'static str],
    /// The card's own address, and any other at which it answers ping.
    card: &'static [&'static str],
    kernel: &'static str,
    /// The kernel's addresses on the TAP, as `ip address add` takes them.
    on_tap: &'static [&'static str],
    /// The kernel again, as the card's router.
    gateway: &'static str,
    /// The kernel again, outside the subnet.
    far: &'static str,
    /// The most data in a ping that the card answers.
    ping_bytes: u32,
}

const IPV4: Subnet = Subnet {
    name: "IPv4",
    options: &[],
    card: &["192.0.2.1"],
    kernel: "192.0.2.200",
    on_tap: &["192.0.2.200/24"],
    gateway: "192.0.2.200",
    far: "198.51.100.200",
    ping_bytes: 118,
};

const IPV6: Subnet = Subnet {
    name: "IPv6",
    options: &["--ipv6"],
    card: &["2001:db8::1", "fe80::c0ff:fe00:201%tap0"],
    kernel: "2001:db8::200",
    on_tap: &["2001:db8::200/64 nodad", "fe80::200/64 nodad"],
    gateway: "fe80::200",
    far: "2001:db8:1::200",
    ping_bytes: 98,
};

/// Where the kernel's end of a transfer is.
#[derive(Clone, Copy)]
enum Place {
    OnTheLink,
    BehindTheGateway,
}

pub fn run(stage: &Stage, summary: &mut Summary) {
    for subnet in [&IPV4, &IPV6] {
        let name = subnet.name;
        summary.run(&format!("a card with no driver answers ping over {name}"), || {
            answers_ping(stage, subnet)
        });
        for (offload, place) in [("on", Place::OnTheLink), ("off", Place::BehindTheGateway)] {
            for transport in TRANSPORTS {
                let case =
                    format!("{transport} between card and fallback over {name}, offload {offload}");
                summary.run(&case, || transfer_both_ways(stage, subnet, place, transport, offload));
            }
        }
    }
}

struct CardOnTap {
    server: Running,
    sockets: TempDir,
    namespace: Namespace,
}

impl CardOnTap {
    fn start(stage: &Stage, subnet: &Subnet) -> Result<Self> {
        let namespace = Namespace::new()?;
        let sockets = stage.scratch(User::Root)?;
        let mut server = stage
            .uenic(&namespace, User::Root)
            .args(["sim", "serve", "--json", "--cards", "1"])
            .arg(sockets.path())
            .args(["--tap", TAP, "--loss", &LOSS.to_string()])
            .args(subnet.options)
            .start(LIMIT)?;
        server.wait_for("listening")?;
        namespace.configure(&format!("ip link set {TAP} mtu 9000 up"))?;
        for address in subnet.on_tap {
            namespace.configure(&format!("ip address add dev {TAP} {address}"))?;
        }
        Ok(Self { server, sockets, namespace })
    }

    /// A failure's cause may be in the server's output alone.
    fn explain(&self, result: Result<()>) -> Result<()> {
        if result.is_err() {
            eprintln!("The simulator printed:\n{}", self.server.output()?);
        }
        result
    }

    /// Stops the simulator, which then reports what its fabric did.
    fn check_loss(mut self) -> Result<()> {
        let output = self.server.stop()?;
        let report = output.find('{').map_or("", |start| &output[start..]);
        let report: Value = serde_json::from_str(report).context(output)?;
        let count = |key| report["fabric"][key].as_u64().context(key);
        check_share_lost(count("carried")?, count("lost")?)
    }
}

fn answers_ping(stage: &Stage, subnet: &Subnet) -> Result<()> {
    let card = CardOnTap::start(stage, subnet)?;
    for address in subnet.card {
        // With a deadline, ping goes on through losses until it has its count of replies.
        let ping = format!("ping -n -c 5 -i 0.05 -w 20 -s {} {address}", subnet.ping_bytes);
        card.explain(card.namespace.configure(&ping).map(drop))?;
    }
    Ok(())
}

fn transfer_both_ways(
    stage: &Stage,
    subnet: &Subnet,
    place: Place,
    transport: &str,
    offload: &str,
) -> Result<()> {
    let card = CardOnTap::start(stage, subnet)?;
    let socket = format!("vfio-user:{}", card.sockets.path().join("card0.sock").display());
    let kernel = match place {
        Place::OnTheLink => subnet.kernel,
        Place::BehindTheGateway => {
            // Linux would answer ARP for any of its addresses, and so hide a card that asks for it.
            let only_the_links = "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore";
            card.namespace.command(User::Root, "sh").args(["-c", only_the_links]).run()?;
            card.namespace.configure(&format!("ip address add {} dev lo", subnet.far))?;
            let mut uenic = stage.uenic(&card.namespace, User::Root);
            uenic.args(["-d", &socket, "port", "set", "--gateway", subnet.gateway]);
            uenic.start(LIMIT)?.finish()?;
            subnet.far
        }
    };
    let on_card = Side {
        namespace: &card.namespace,
        user: User::Root,
        address: subnet.card[0],
        device: &["-d", &socket, "--offload", offload],
    };
    let on_kernel = Side {
        namespace: &card.namespace,
        user: User::Nobody,
        address: kernel,
        device: &["-d", &format!("udp:{kernel}")],
    };
    card.explain(stage.transfer(&on_card, &on_kernel, transport))?;
    card.explain(stage.transfer(&on_kernel, &on_card, transport))?;
    card.check_loss()
}
