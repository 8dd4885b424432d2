//! Network namespaces, and a link between two of them that loses packets fairly. Needs root.

use std::ffi::OsStr;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::Run;
use crate::install;

/// The user and group `nobody`.
pub const NOBODY: u32 = 65534;

/// Where the hosts of a [`lossy_switch`] reach the switch itself.
pub const SWITCH_ADDRESS: &str = "192.0.2.254";

const SETUP_LIMIT: Duration = Duration::from_secs(30);
/// Each end of a lossy link.
pub const VETH: &str = "veth0";

/// Installs the programs that this module runs.
pub fn install_tools() -> Result<()> {
    install::programs(&[
        ("ip", "iproute2"),
        ("nft", "nftables"),
        ("ethtool", "ethtool"),
        ("setpriv", "util-linux"),
    ])
}

/// Who runs a program in a namespace.
#[derive(Clone, Copy)]
pub enum User {
    /// With every capability.
    Root,
    /// [`NOBODY`], with none.
    Nobody,
    /// The user and group with this id, with none.
    Id(u32),
}

/// A network namespace with only its loopback interface.
///
/// It has no name to clash or to be left behind: a process holds it, and ends when its pipe from
/// us closes. So the namespace goes however xtask ends.
pub struct Namespace {
    holder: Child,
}

impl Namespace {
    /// Makes a namespace and brings its loopback interface up.
    pub fn new() -> Result<Self> {
        let mut holder = Command::new("unshare")
            .args(["--net", "sh", "-c", "echo && exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start `unshare`")?;
        let mut ready = holder.stdout.take().expect("it was piped");
        let namespace = Self { holder };
        // Until it speaks, the holder may still be in our own namespace.
        ready.read_exact(&mut [0]).context(
            "cannot make a network namespace; in a container, grant CAP_SYS_ADMIN and CAP_NET_ADMIN",
        )?;
        namespace.configure("ip link set lo up")?;
        Ok(namespace)
    }

    /// The file by which `nsenter` finds it.
    pub fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.holder.id())
    }

    /// A command that runs `program` in here, and that the kernel kills if this thread ends first.
    pub fn command(&self, user: User, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path()));
        command.args(["setpriv", "--pdeathsig=KILL"]);
        let id = match user {
            User::Root => None,
            User::Nobody => Some(NOBODY),
            User::Id(id) => Some(id),
        };
        if let Some(id) = id {
            command.args([format!("--reuid={id}"), format!("--regid={id}")]);
            command.arg("--clear-groups");
        }
        command.arg(program);
        command
    }

    /// Runs a command line, split at white space, as root. Returns its output.
    pub fn configure(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let program = words.next().context("an empty command line")?;
        self.command(User::Root, program).args(words).start(SETUP_LIMIT)?.finish()
    }

    /// Gives an interface an address in a /24 and an MTU, and brings it up.
    pub fn bring_up(&self, interface: &str, address: &str, mtu: u32) -> Result<()> {
        self.configure(&format!("ip address add {address}/24 dev {interface}"))?;
        self.configure(&format!("ip link set {interface} mtu {mtu} up"))?;
        Ok(())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.holder.wait();
    }
}

/// One end of a lossy link.
pub struct Host {
    /// Where its programs run.
    pub namespace: Namespace,
    /// Its IPv4 address on the link.
    pub address: &'static str,
}

/// The IPv4 packets that have come to a [`Host`] over the link.
#[derive(Debug)]
pub struct Arrivals {
    /// All of them, the dropped ones too.
    pub packets: u64,
    /// Their size in all.
    pub bytes: u64,
    /// Those that the loss rule took.
    pub dropped: u64,
    /// Those longer than the MTU: bursts that the loss rule judged as one packet.
    pub oversized: u64,
}

/// Joins two new hosts, 192.0.2.1 and 192.0.2.2, by a link that drops the fraction `loss` of the
/// IPv4 packets each way. ARP is spared.
pub fn lossy_link(mtu: u32, loss: f64) -> Result<[Host; 2]> {
    let a = Host { namespace: Namespace::new()?, address: "192.0.2.1" };
    let b = Host { namespace: Namespace::new()?, address: "192.0.2.2" };
    let far = b.namespace.holder.id();
    a.namespace.configure(&format!("ip link add {VETH} type veth peer name {VETH} netns {far}"))?;
    for host in [&a, &b] {
        host.namespace.bring_up(VETH, host.address, mtu)?;
        host.lose_arrivals(mtu, loss)?;
    }
    Ok([a, b])
}

/// Joins a new host for each address to a switch, and returns that too. Each host drops the fraction
/// `loss` of the IPv4 packets that come to it.
pub fn lossy_switch(
    addresses: &[&'static str],
    mtu: u32,
    loss: f64,
) -> Result<(Namespace, Vec<Host>)> {
    let switch = Namespace::new()?;
    switch.configure("ip link add switch type bridge")?;
    let attach = |(port, &address)| {
        let host = Host { namespace: Namespace::new()?, address };
        let far = host.namespace.holder.id();
        switch
            .configure(&format!("ip link add port{port} type veth peer name {VETH} netns {far}"))?;
        switch.configure(&format!("ip link set port{port} master switch mtu {mtu} up"))?;
        switch.configure(&format!("ethtool --features port{port} tso off"))?;
        host.namespace.bring_up(VETH, address, mtu)?;
        host.lose_arrivals(mtu, loss).map(|()| host)
    };
    let hosts = addresses.iter().enumerate().map(attach).collect::<Result<_>>()?;
    switch.bring_up("switch", SWITCH_ADDRESS, mtu)?;
    Ok((switch, hosts))
}

impl Host {
    /// Drops at ingress, so that the sender learns nothing from its system call.
    fn lose_arrivals(&self, mtu: u32, loss: f64) -> Result<()> {
        // A veth passes a segmentation-offload burst whole, and it would be lost or kept as one.
        let offloads = "tso off tx-udp-segmentation off tx-gso-list off gro off";
        self.namespace.configure(&format!("ethtool --features {VETH} {offloads}"))?;
        let per_million = (loss * 1e6).round();
        self.namespace.configure(&format!(
            "nft table netdev loss {{
                counter seen {{ }}; counter oversized {{ }}; counter dropped {{ }};
                chain arrivals {{
                    type filter hook ingress device {VETH} priority 0;
                    meta protocol != ip accept;
                    counter name seen;
                    meta length > {mtu} counter name oversized;
                    numgen random mod 1000000 < {per_million} counter name dropped drop;
                }};
            }}"
        ))?;
        Ok(())
    }

    /// Reads the loss rule's counters.
    pub fn arrivals(&self) -> Result<Arrivals> {
        Ok(Arrivals {
            packets: self.counter("seen", "packets")?,
            bytes: self.counter("seen", "bytes")?,
            dropped: self.counter("dropped", "packets")?,
            oversized: self.counter("oversized", "packets")?,
        })
    }

    /// Reads an nftables counter, in `packets` or `bytes`.
    pub fn counter(&self, name: &str, unit: &str) -> Result<u64> {
        let listing = self.namespace.configure("nft --json list counters")?;
        let listing: Value = serde_json::from_str(&listing).context(listing)?;
        let mut entries = listing["nftables"].as_array().into_iter().flatten();
        entries
            .find(|entry| entry["counter"]["name"] == name)
            .and_then(|entry| entry["counter"][unit].as_u64())
            .with_context(|| format!("nft lists no counter `{name}`"))
    }
}
