//! The `net` group: the `uenic` command on the kernel's own network stack, under loss.

pub mod namespace;
mod transfer;

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use self::namespace::{Arrivals, Namespace, User};
use self::transfer::{FILE_BYTES, LIMIT, Side, Stage};
use crate::command::{self, Run, Running};
use crate::suite::Summary;
use crate::{install, workspace};

/// The hidden subcommand that calls [`run_as_root`].
pub const AS_ROOT: &str = "net-as-root";

const LOSS: f64 = 0.05;
const TRANSPORTS: [&str; 2] = ["rud", "srd"];

const TAP: &str = "tap0";
const CARD_ADDRESS: &str = "192.0.2.1";
const KERNEL_ADDRESS: &str = "192.0.2.200";

/// Builds as the caller, so that root owns nothing under `target`, and then tests as root.
pub fn run() -> Result<()> {
    namespace::install_tools()?;
    install::programs(&[("ping", "iputils-ping")])?;
    let uenic = workspace::build_uenic()?;
    if !command::is_root() {
        eprintln!("Network namespaces need root, so this group runs under sudo");
    }
    command::as_root(env::current_exe()?)?.arg(AS_ROOT).arg(uenic).run()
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
    summary.run("a card with no driver answers ping", || card_answers_ping(stage));
    for transport in TRANSPORTS {
        for offload in ["on", "off"] {
            summary
                .run(&format!("{transport} between card and fallback, offload {offload}"), || {
                    between_card_and_fallback(stage, transport, offload)
                });
        }
    }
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

/// A simulated card whose lossy fabric ends in a TAP, with the kernel's stack on the other side.
struct CardOnTap {
    server: Running,
    sockets: TempDir,
    namespace: Namespace,
}

impl CardOnTap {
    fn start(stage: &Stage) -> Result<Self> {
        let namespace = Namespace::new()?;
        let sockets = stage.scratch(User::Root)?;
        let mut server = stage
            .uenic(&namespace, User::Root)
            .args(["sim", "serve", "--json", "--cards", "1"])
            .arg(sockets.path())
            .args(["--tap", TAP, "--loss", &LOSS.to_string()])
            .start(LIMIT)?;
        server.wait_for("listening")?;
        namespace.bring_up(TAP, KERNEL_ADDRESS, 9000)?;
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

fn card_answers_ping(stage: &Stage) -> Result<()> {
    let card = CardOnTap::start(stage)?;
    // With a deadline, ping goes on through losses until it has its count of replies.
    let ping = card.namespace.configure(&format!("ping -n -c 5 -i 0.05 -w 20 {CARD_ADDRESS}"));
    card.explain(ping.map(drop))
}

fn between_card_and_fallback(stage: &Stage, transport: &str, offload: &str) -> Result<()> {
    let card = CardOnTap::start(stage)?;
    let socket = format!("vfio-user:{}", card.sockets.path().join("card0.sock").display());
    let on_card = Side {
        namespace: &card.namespace,
        user: User::Root,
        address: CARD_ADDRESS,
        device: &["-d", &socket, "--offload", offload],
    };
    let on_kernel = Side {
        namespace: &card.namespace,
        user: User::Nobody,
        address: KERNEL_ADDRESS,
        device: &["-d", &format!("udp:{KERNEL_ADDRESS}")],
    };
    card.explain(stage.transfer(&on_card, &on_kernel, transport))?;
    card.explain(stage.transfer(&on_kernel, &on_card, transport))?;
    card.check_loss()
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
