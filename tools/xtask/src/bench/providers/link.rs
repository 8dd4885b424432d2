//! Two namespaces on a veth, and one timed run between them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::{Value, json};

use crate::command::{Run, Running};
use crate::net::namespace::{Host, User, VETH, lossy_link};

const RUN_LIMIT: Duration = Duration::from_secs(12);
/// Where `fi_pingpong` agrees on its start and its end.
const CONTROL_PORT: u16 = 47592;
/// A RUD request is of PDS type 2, and its `retx` flag is the header's twelfth bit.
const REQUEST: &str = "meta l4proto udp @th,64,5 2";
const RESENT: &str = "@th,75,1 1";

/// What is run at both ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    FiPingpong,
    Latency,
    Rate,
}

/// What every run needs.
pub(super) struct Tools {
    /// Holds our provider.
    pub(super) provider_folder: PathBuf,
    pub(super) transfer: PathBuf,
}

/// Ultra Ethernet requests, as the link saw them.
#[derive(Clone, Copy, Default)]
pub(super) struct Requests {
    pub(super) sent: f64,
    pub(super) resent: f64,
    pub(super) lost: f64,
}

pub(super) struct Link<'a> {
    hosts: [Host; 2],
    cpus: [usize; 2],
    tools: &'a Tools,
}

impl<'a> Link<'a> {
    pub(super) fn new(tools: &'a Tools, mtu: u32, loss: f64, has_offloads: bool) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let cpus = *cpus.first_chunk().context("each end needs a CPU of its own")?;
        let hosts = lossy_link(mtu, loss)?;
        for Host { namespace, .. } in &hosts {
            if has_offloads {
                let offloads = "tso on tx-udp-segmentation on tx-gso-list on";
                namespace.configure(&format!("ethtool --features {VETH} {offloads}"))?;
            }
            // Only IPv4 meets the loss rule, so no provider may find another address.
            namespace.configure(&format!("ip -6 address flush dev {VETH}"))?;
        }
        Ok(Self { hosts, cpus, tools })
    }

    /// A lost packet of `fi_pingpong`'s own would delay one end's start, and be timed.
    pub(super) fn spare_control_connection(&self) -> Result<()> {
        let rule =
            |end| format!("insert rule netdev loss arrivals tcp {end} {CONTROL_PORT} accept");
        self.configure(&format!("nft {}; {}", rule("sport"), rule("dport")))
    }

    pub(super) fn congestion_control(&self) -> Result<String> {
        let name =
            self.hosts[0].namespace.configure("cat /proc/sys/net/ipv4/tcp_congestion_control");
        Ok(name?.trim().to_owned())
    }

    fn configure(&self, line: &str) -> Result<()> {
        self.hosts.iter().try_for_each(|host| host.namespace.configure(line).map(drop))
    }

    /// Counts requests before and after the loss rule, while `act` runs. That takes time from each
    /// packet, so `act` is not for timing.
    pub(super) fn count_requests(&self, act: impl FnOnce() -> Result<()>) -> Result<Requests> {
        let hook = format!("type filter hook ingress device {VETH} priority");
        self.configure(&format!(
            "nft table netdev requests {{
                counter sent {{ }}; counter resent {{ }}; counter passed {{ }};
                chain before {{ {hook} -1; {REQUEST} counter name sent {RESENT} counter name resent; }};
                chain after {{ {hook} 1; {REQUEST} counter name passed; }};
            }}"
        ))?;
        act()?;
        let mut requests = Requests::default();
        for host in &self.hosts {
            let count = |name| host.counter(name, "packets").map(|count| count as f64);
            let sent = count("sent")?;
            requests.sent += sent;
            requests.resent += count("resent")?;
            requests.lost += sent - count("passed")?;
        }
        self.configure("nft delete table netdev requests")?;
        ensure!(requests.sent > 0.0, "the link saw no Ultra Ethernet request");
        Ok(requests)
    }

    fn command(&self, end: usize, program: impl AsRef<Path>) -> Command {
        let mut command = self.hosts[end].namespace.command(User::Root, "taskset");
        command.args(["--cpu-list", &self.cpus[end].to_string()]).arg(program.as_ref());
        command.env("FI_PROVIDER_PATH", &self.tools.provider_folder).env_remove("UENIC_DEVICE");
        command
    }

    /// Returns the run's figures: `mean_us`, and for `Latency` percentiles too.
    pub(super) fn run(
        &self,
        program: Program,
        provider: &str,
        message_bytes: u32,
        count: u32,
    ) -> Result<Value> {
        let (bytes, count) = (message_bytes.to_string(), count.to_string());
        let mode = match program {
            Program::FiPingpong => return self.fi_pingpong(provider, &bytes, &count),
            Program::Latency => "latency",
            Program::Rate => "rate",
        };
        let folder = tempfile::tempdir()?;
        let start = |end: usize, role| {
            let files = [end, 1 - end].map(|end| folder.path().join(end.to_string()));
            let mut command = self.command(end, &self.tools.transfer);
            command.args([mode, provider, VETH, &bytes, &count]).args(files).arg(role);
            command.start(RUN_LIMIT)
        };
        let _second = start(1, "second")?;
        let output = start(0, "first")?.finish()?;
        serde_json::from_str(&output).context(output)
    }

    fn fi_pingpong(&self, provider: &str, bytes: &str, count: &str) -> Result<Value> {
        let start = |end, server: Option<&str>| {
            // Its figures must not wait in a buffer, as it is killed once it has printed them.
            let mut command = self.command(end, "stdbuf");
            command.args(["-oL", "fi_pingpong", "-e", "rdm", "-p", provider, "-d", VETH]);
            command.args(["-S", bytes, "-I", count]).args(server).start(RUN_LIMIT)
        };
        let server = start(1, None)?;
        self.await_listener(&server)?;
        let mut client = start(0, Some(self.hosts[1].address))?;
        // A provider may hang in its farewell when that is lost, so only the figures are awaited.
        client.wait_until("its figures", |output| {
            output.split_once("Mxfers/sec\n").is_some_and(|(_, figures)| figures.contains('\n'))
        })?;
        let output = client.output()?;
        let mean_us = output.lines().nth(1).and_then(|line| line.split_whitespace().nth(6));
        let mean_us: f64 = mean_us.and_then(|text| text.parse().ok()).context(output.clone())?;
        Ok(json!({ "mean_us": mean_us }))
    }

    fn await_listener(&self, server: &Running) -> Result<()> {
        let listeners = format!("ss --no-header --listening --tcp sport = {CONTROL_PORT}");
        for _ in 0..1000 {
            if !self.hosts[1].namespace.configure(&listeners)?.is_empty() {
                return Ok(());
            }
        }
        anyhow::bail!("fi_pingpong did not listen:\n{}", server.output()?)
    }
}
