//! The `net` group: the `uenic` command on the kernel's own network stack, under loss.

mod card;
pub mod namespace;
mod transfer;

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::namespace::{Arrivals, Namespace, User};
use self::transfer::{FILE_BYTES, LIMIT, Side, Stage};
use crate::command::{self, Run};
use crate::suite::Summary;
use crate::{install, workspace};

/// The hidden subcommand that calls [`run_as_root`].
pub const AS_ROOT: &str = "net-as-root";

/// Picks the conformance cases that need a namespace.
pub const IPV6_CONFORMANCE: &str = "udp_ipv6_";
/// Picks the tests of a host's limits that need one.
pub const HOST_LIMITS: &str = "in_namespace::";

const LOSS: f64 = 0.05;
const TRANSPORTS: [&str; 2] = ["rud", "srd"];

/// Installs the programs that the group runs.
pub fn set_up() -> Result<()> {
    namespace::install_tools()?;
    install::programs(&[("ping", "iputils-ping")])
}

/// Builds as the caller, so that root owns nothing under `target`, and then tests as root.
pub fn run() -> Result<()> {
    let uenic = workspace::build_uenic()?;
    let conformance = workspace::build(&["--workspace", "--test", "conformance"])?;
    let hosts = workspace::build(&["--workspace", "--test", "hosts"])?;
    if !command::is_root() {
        eprintln!("Network namespaces need root, so this group runs under sudo");
    }
    let over_ipv6 = command::as_root(conformance)?.args(["--ignored", IPV6_CONFORMANCE]).run();
    let limits = command::as_root(hosts)?.args(["--ignored", HOST_LIMITS]).run();
    command::as_root(env::current_exe()?)?.arg(AS_ROOT).arg(uenic).run().and(over_ipv6).and(limits)
}

/// Runs every case, each in namespaces of its own.
pub fn run_as_root(uenic: &Path) -> Result<()> {
    let stage = &Stage::new(uenic)?;
    let mut summary = Summary::default();
    for transport in TRANSPORTS {
        for mtu in [1500, 9000] {
            summary.run(&format!("{transport} between fallbacks at MTU {mtu}"), || {
                between_fallbacks(stage, mtu, transport, Device::Named)
            });
        }
    }
    summary.run("rud between fallbacks with no device named", || {
        between_fallbacks(stage, 1500, "rud", Device::Automatic)
    });
    summary.run("a send that the firewall refuses names it", || behind_a_firewall(stage));
    card::run(stage, &mut summary);
    summary.finish()
}

#[derive(Clone, Copy)]
enum Device {
    Named,
    Automatic,
}

fn between_fallbacks(stage: &Stage, mtu: u32, transport: &str, device: Device) -> Result<()> {
    let hosts = namespace::lossy_link(mtu, LOSS)?;
    let names = hosts.each_ref().map(|host| format!("udp:{}", host.address));
    let options = names.each_ref().map(|name| match device {
        Device::Named => vec!["-d", name],
        Device::Automatic => vec![],
    });
    let [from, to] = [0, 1].map(|end| Side {
        namespace: &hosts[end].namespace,
        user: User::Nobody,
        address: hosts[end].address,
        device: &options[end],
    });
    stage.transfer(&from, &to, transport)?;

    let (acks, data) = (hosts[0].arrivals()?, hosts[1].arrivals()?);
    ensure!(data.bytes > FILE_BYTES as u64, "the file went round the lossy link: {data:?}");
    check_fair_loss(&data)?;
    check_fair_loss(&acks)
}

fn behind_a_firewall(stage: &Stage) -> Result<()> {
    let namespace = Namespace::new()?;
    namespace.configure(
        "nft table inet wall { chain out { type filter hook output priority 0; policy drop; }; }",
    )?;
    let mut send = stage.uenic(&namespace, User::Nobody);
    send.args(["send", "sent", "127.0.0.2", "-d", "udp:127.0.0.1", "--timeout", "1s"]);
    let error = send.start(LIMIT)?.finish().err().context("the file went through the firewall")?;
    let remedy = "have this host's firewall pass UDP to port 4793";
    ensure!(error.to_string().contains(remedy), "the firewall is not named: {error}");
    Ok(())
}

fn check_fair_loss(arrivals: &Arrivals) -> Result<()> {
    ensure!(arrivals.oversized == 0, "packets longer than the MTU crossed: {arrivals:?}");
    check_share_lost(arrivals.packets, arrivals.dropped)
}

fn check_share_lost(packets: u64, lost: u64) -> Result<()> {
    println!("lost {lost} of {packets} packets");
    ensure!(packets > 0, "nothing crossed the link");
    // The kernel's draws cannot be seeded, so leave chance six standard deviations.
    let expected = packets as f64 * LOSS;
    let tolerance = 6.0 * (expected * (1.0 - LOSS)).sqrt();
    ensure!(
        (lost as f64 - expected).abs() <= tolerance,
        "the link lost {lost} of {packets} packets, not about {expected:.0}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_fair(packets: u64, dropped: u64, oversized: u64) -> bool {
        check_fair_loss(&Arrivals { packets, bytes: 0, dropped, oversized }).is_ok()
    }

    #[test]
    fn a_link_is_fair_only_if_it_drops_its_share_of_single_packets() {
        assert!(is_fair(2000, 90, 0));
        assert!(!is_fair(2000, 20, 0));
        assert!(!is_fair(2000, 200, 0));
        assert!(!is_fair(2000, 100, 1));
        assert!(!is_fair(0, 0, 0));
    }
}
