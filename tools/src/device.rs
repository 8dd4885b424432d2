//! The options that choose a device and a transport, and opening that device.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use uenic::manage::Manager;
use uenic::{Backend, Device, Info, Offload, Options, PAYLOAD_MTUS, Transport};

use crate::station::Service;
use crate::{Global, output, units};

#[derive(Clone, Copy, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TransportName {
    /// Ultra Ethernet's reliable unordered delivery
    Rud,
    /// Its reliable ordered delivery, on one path
    Rod,
    /// Scalable Reliable Datagrams
    Srd,
}

#[derive(Args)]
pub struct DeviceArgs {
    /// Run the transport in the card's firmware, or on the host [default: on where possible]
    #[arg(long, ignore_case = true)]
    offload: Option<Switch>,
    #[command(flatten)]
    pub wire: WireArgs,
}

#[derive(Args)]
pub struct WireArgs {
    /// The JobID; both ends need the same [default: that of `job run` or UENIC_JOB, else 1]
    #[arg(long, value_name = "ID", value_parser = units::job_id)]
    job: Option<u32>,
    /// The payload of a full packet: 1K, 2K, 4K or 8K [default: 4K, or the largest that fits]
    #[arg(long, value_name = "SIZE", value_parser = payload_mtu)]
    mtu: Option<usize>,
}

#[derive(Args)]
pub struct ServiceArgs {
    /// The transport; both ends need the same
    #[arg(long, default_value = "rud", ignore_case = true)]
    transport: TransportName,
    /// The longest silence to bear, such as 5 or 200ms [default: 10s until the peer has answered,
    /// then 60s; for a first peer to call, no limit]
    #[arg(long, value_name = "TIME", value_parser = units::positive_duration)]
    timeout: Option<Duration>,
    /// The PID of both ends
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u16).range(..1 << 12))]
    pid: u16,
    /// The resource index of both ends
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u16).range(..1 << 12))]
    index: u16,
}

/// What every command that talks to a peer takes.
#[derive(Args)]
pub struct TrafficArgs {
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

fn payload_mtu(text: &str) -> Result<usize, String> {
    Some(units::size(text)?)
        .filter(|bytes| PAYLOAD_MTUS.contains(bytes))
        .ok_or_else(|| "a payload MTU is 1024, 2048, 4096 or 8192".into())
}

impl WireArgs {
    pub fn options(&self) -> Options {
        let options = self.job.into_iter().fold(Options::default(), Options::job);
        match self.mtu {
            Some(bytes) => options.payload_mtu(bytes),
            None => options,
        }
    }
}

impl DeviceArgs {
    pub fn options(&self) -> Options {
        self.wire.options().offload(match self.offload {
            None => Offload::Auto,
            Some(Switch::On) => Offload::On,
            Some(Switch::Off) => Offload::Off,
        })
    }

    /// Opens the device that `-d` names. Says what `auto` chose, and if a card has lost its offload.
    pub fn open(&self, global: &Global, timeout: Option<Duration>) -> Result<Device> {
        let device = Device::open_with(&global.device, &with_deadlines(self.options(), timeout))?;
        let Info { name, backend, fallback_reason, .. } = device.info();
        let is_auto = global.device == "auto";
        let expects_offload = backend != Backend::Udp && !matches!(self.offload, Some(Switch::Off));
        match fallback_reason {
            Some(reason) if is_auto || expects_offload => {
                output::note(format_args!("using {name} with the software fallback: {reason}"));
            }
            None if is_auto => {
                output::note(format_args!("using {name}, the one card that is bound to vfio-pci"));
            }
            _ => {}
        }
        Ok(device)
    }
}

impl ServiceArgs {
    pub fn service(&self) -> Service {
        let transport = match self.transport {
            TransportName::Rud => Transport::Rud,
            TransportName::Rod => Transport::Rod,
            TransportName::Srd => Transport::Srd,
        };
        Service { transport, pid: self.pid, index: self.index, timeout: self.timeout }
    }

    /// Hands the timeout to the device, which can tell why a peer is silent.
    pub fn with_deadlines(&self, options: Options) -> Options {
        with_deadlines(options, self.timeout)
    }
}

fn with_deadlines(options: Options, timeout: Option<Duration>) -> Options {
    match timeout {
        Some(timeout) => options.unreachable_after(timeout).unresponsive_after(timeout),
        None => options,
    }
}

impl TrafficArgs {
    pub fn open(&self, global: &Global) -> Result<(Device, Service)> {
        Ok((self.device.open(global, self.service.timeout)?, self.service.service()))
    }
}

/// Reaches the device that `-d` names, through its owner if it has one, and says what `auto` chose.
pub fn manage(global: &Global) -> Result<Manager> {
    manage_with(global, &Options::default())
}

pub fn manage_with(global: &Global, options: &Options) -> Result<Manager> {
    let manager = Manager::open_with(&global.device, options)?;
    if global.device == "auto" {
        let name = manager.name();
        output::note(match manager.is_card() {
            true => format!("using {name}, the one card that is bound to vfio-pci"),
            false => {
                format!("using {name} with the software fallback: no card is bound to vfio-pci")
            }
        });
    }
    Ok(manager)
}
