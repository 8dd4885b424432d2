//! `serve`: the broker.

use std::net::IpAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result};
use clap::Args;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use uenic::broker::Broker;
use uenic::policy::Settings;

use crate::device::DeviceArgs;
use crate::{Global, interrupt, output, units};

#[derive(Args)]
#[command(mut_arg("job", |job| job.hide(true)))]
pub struct ServeArgs {
    /// Where its sockets appear; made if missing. Clients name it as broker:DIR
    dir: PathBuf,
    /// Where jobs, limits and partitions are kept. Brokers whose files are in one folder share
    /// their limits for every device [default: DIR/state.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Start with this partitions.conf. If it is missing, nobody reaches anybody
    #[arg(long, value_name = "FILE")]
    partitions: Option<PathBuf>,
    /// The port that SELF stands for in a partition file
    #[arg(long, value_name = "IP")]
    manager: Option<IpAddr>,
    /// The longest silence of a peer to bear, for all tenants [default: 10s until it has answered,
    /// then 60s]
    #[arg(long, value_name = "TIME", value_parser = units::positive_duration)]
    timeout: Option<Duration>,
    /// How long the id of a destroyed job is refused [default: 2m, or twice the timeout if that is
    /// longer]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    job_rest: Option<Duration>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl ServeArgs {
    fn settings(&self) -> Settings {
        let mut settings = Settings::new(self.state.clone().unwrap_or(self.dir.join("state.json")));
        if let Some(file) = &self.partitions {
            settings = settings.partitions(file);
        }
        if let Some(ip) = self.manager {
            settings = settings.manager(ip);
        }
        let twice_timeout = self.timeout.map(|timeout| Settings::JOB_REST.max(2 * timeout));
        if let Some(rest) = self.job_rest.or(twice_timeout) {
            settings = settings.job_rest(rest);
        }
        settings
    }
}

pub fn run(global: &Global, args: &ServeArgs) -> Result<()> {
    // Its memory holds the jobs' keys, and every tenant's data.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("could not turn core dumps off")?;
    let most = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
        .context("could not raise the limit on open files")?;

    let device = args.device.open(global, args.timeout)?;
    let name = device.info().name;
    let broker = Broker::start(device, &args.dir, &args.settings())?;
    if let Some(warning) = broker.warning() {
        output::note(format_args!("warning: {warning}"));
    }
    output::note(format_args!("listening as {}, for {name}", broker.name()));
    tell_systemd().context("could not tell systemd that the broker is ready")?;
    while !interrupt::requested() {
        broker.check()?;
        thread::sleep(interrupt::CHECK_PERIOD);
    }
    Ok(())
}

/// So that the scheduler's unit starts only once jobs can be made.
fn tell_systemd() -> io::Result<()> {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match name.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?).map(drop)
}
