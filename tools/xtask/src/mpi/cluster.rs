//! Hosts for MPI: network namespaces on one switch, which the launcher takes for separate machines.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::launch::Job;
use super::stage::LIMIT;
use crate::command::Run;
use crate::net::namespace::{self, Arrivals, Host, Namespace, SWITCH_ADDRESS};

pub const HOSTS: usize = 4;
const ADDRESSES: [&str; HOSTS] = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"];
/// More than a launcher's own chatter, and less than any part of the test program moves.
const LEAST_BYTES: u64 = 1 << 20;

/// Stands in for ssh. Beside it lies a link to each host's namespace, named by its address. MPI tells
/// machines apart by their names.
const AGENT: &str = r#"#!/bin/sh
host=$1
shift
exec nsenter --net="$(dirname "$0")/$host" unshare --uts setpriv --pdeathsig=KILL \
    sh -c "echo host${host##*.} > /proc/sys/kernel/hostname && $*"
"#;

pub struct Cluster {
    /// The launcher runs here.
    switch: Namespace,
    hosts: Vec<Host>,
    loss: f64,
    folder: TempDir,
}

impl Cluster {
    pub fn new(mtu: u32, loss: f64) -> Result<Self> {
        let (switch, hosts) = namespace::lossy_switch(&ADDRESSES, mtu, loss)?;
        // The temporary folder may forbid programs.
        let folder = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
        fs::write(folder.path().join("agent"), AGENT)?;
        fs::set_permissions(folder.path().join("agent"), fs::Permissions::from_mode(0o755))?;
        for host in &hosts {
            std::os::unix::fs::symlink(host.namespace.path(), folder.path().join(host.address))?;
        }
        Ok(Self { switch, hosts, loss, folder })
    }

    /// The ranks' working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The launcher, to which the program is still to be added.
    pub fn launcher(&self, job: &Job) -> Command {
        let agent = self.folder().join("agent");
        let mut command = job.across(&self.switch, SWITCH_ADDRESS, &ADDRESSES, &agent);
        command.current_dir(self.folder());
        command
    }

    /// Runs these parts of the test program.
    pub fn run_parts(&self, job: &Job, parts: &[&str]) -> Result<()> {
        let output = self.launcher(job).arg(job.program()).args(parts).start(LIMIT)?.finish()?;
        job.check_parts(&output, parts)?;
        self.check_traffic()
    }

    pub fn check_traffic(&self) -> Result<()> {
        let arrivals: Result<Vec<_>> = self.hosts.iter().map(Host::arrivals).collect();
        check_traffic(&arrivals?, self.loss)
    }
}

/// The data must have crossed the links, packet by packet, and met their loss.
pub fn check_traffic(links: &[Arrivals], loss: f64) -> Result<()> {
    let total = |count: fn(&Arrivals) -> u64| links.iter().map(count).sum::<u64>();
    let (packets, dropped) = (total(|link| link.packets), total(|link| link.dropped));
    println!("lost {dropped} of {packets} packets");
    ensure!(total(|link| link.bytes) > LEAST_BYTES, "the data went round the links: {links:?}");
    ensure!(total(|link| link.oversized) == 0, "packets longer than the MTU crossed: {links:?}");
    ensure!((dropped > 0) == (loss > 0.0), "the links did not lose {loss}: {links:?}");
    Ok(())
}
