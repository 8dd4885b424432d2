//! From a device's name to an open device.

use std::net::SocketAddr;
use std::sync::Arc;

use uenic_firmware_iface::admin::Service;

use crate::broker::{self, BrokerName};
use crate::control::{self, Place};
use crate::device::Identity;
use crate::device::target::{Medium, Target};
use crate::nic::status::Trouble;
use crate::nic::{Card, Movable, Nic};
use crate::pci::{self, Function};
use crate::{Backend, Device, Error, Offload, Options, Result, fallback};

/// How often an open starts a firmware that stops, before it gives that up.
const STARTS: u32 = 3;
const ON_RECOVERY_IMAGE: &str = "the card was opened on its recovery image, which only passes frames (`uenic fw query` says why)";

impl Device {
    /// Opens a device with the default [`Options`].
    ///
    /// | Name | Device |
    /// | --- | --- |
    /// | `auto` | the one card that is bound to VFIO, or with none, `udp:0.0.0.0` |
    /// | `0000:03:00.0` | that card, through VFIO |
    /// | `vfio-user:SOCKET` | a card that `uenic sim serve` exports |
    /// | `sim` | a simulated card, alone on its fabric |
    /// | `sim:DIR` | the same, which keeps its flash and its log in that folder |
    /// | `udp:IP` | the software fallback on port 4793 of that local address; `0.0.0.0` for all |
    /// | `udp:IP:PORT` | the same with 16 ports of its own from `PORT` on; 0 for any |
    /// | `udp:[IP]:PORT` | the same for an IPv6 address |
    /// | `broker:DIR` | a share of the device whose [broker](crate::broker) serves that folder |
    /// | `job:FD:DIR` | the same, in the job of an inherited [descriptor](crate::broker::Job) |
    ///
    /// A card whose broker serves `/run/uenic/ADDRESS` is opened through that. Otherwise a device that
    /// is named outright is never replaced by another. While a process owns one, a thread lets the
    /// `uenic` command of the same user, or of root, look into it.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Options::default())
    }

    /// Opens a device; see [`open`](Self::open).
    pub fn open_with(name: &str, options: &Options) -> Result<Self> {
        let target = Target::parse(name)?;
        if let Some(broker) = BrokerName::serving(&target) {
            return broker::join(&broker, options);
        }
        let ((device, card), taps) = control::take_over(&target, || match target.open()? {
            Medium::Function(function, backend) => {
                let card = Arc::new(Card::for_application(function, &target.name())?);
                Ok((Self::on_card(&card, backend, target.name(), options)?, Some(card)))
            }
            Medium::Sockets { local, reason } => {
                Ok((Self::on_sockets(local, reason, options)?, None))
            }
        })?;
        let place = Place::of_open(&target, &device.info().name);
        control::admit_managers(&device, card, place).claims.await_taps(taps);
        Ok(device)
    }

    /// Opens a card that has no name for other processes to find it by.
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a fabric's cards have none"))]
    pub(crate) fn on_function(
        function: Box<dyn Function>,
        backend: Backend,
        name: String,
        options: &Options,
    ) -> Result<Self> {
        let card = Arc::new(Card::for_application(function, &name)?);
        let device = Self::on_card(&card, backend, name, options)?;
        control::admit_managers(&device, Some(card), None);
        Ok(device)
    }

    pub(crate) fn on_sockets(local: SocketAddr, reason: &str, options: &Options) -> Result<Self> {
        if options.offload == Offload::On {
            return Err(Error::Unsupported(format!(
                "offload needs a card, but the device is the UDP fallback: {reason}"
            )));
        }
        let (nic, name) = fallback::over_sockets(local, options)?;
        let identity =
            Identity { name, backend: Backend::Udp, fallback_reason: Some(reason.into()) };
        Self::start(nic, identity, options, pci::random_seed())
    }

    /// Restarts the card's firmware, and runs the transport there or over its raw queue.
    pub(crate) fn on_card(
        card: &Arc<Card>,
        backend: Backend,
        name: String,
        options: &Options,
    ) -> Result<Self> {
        let (card_seed, host_seed) = (card.function().seed(), card.function().seed());
        let identity = |fallback_reason| Identity { name: name.clone(), backend, fallback_reason };
        let may_fall_back = card.can_restart() && options.offload != Offload::On;
        let failure = start_firmware(card, may_fall_back).map_err(|trouble| trouble.on(&name))?;
        let nic: Arc<dyn Nic> = match options.offload {
            _ if !may_fall_back => card.clone(),
            Offload::Auto if !card.runs_recovery_image() => {
                Arc::new(Movable::for_transport(card, identity(None), options))
            }
            _ => Arc::new(Movable::for_frames(card)),
        };
        let mut of_card = options.clone();
        of_card.keeps_peers_on_hold = options.offload == Offload::Off || card.runs_recovery_image();
        let device = Self::start(nic, identity(None), &of_card, card_seed)?;

        let offers = |service| device.shared.limits.offers(service);
        let lack = || match (&failure, card.runs_recovery_image()) {
            (Some(cause), _) => format!("the card's recovery image was booted, because {cause}"),
            (None, true) => ON_RECOVERY_IMAGE.into(),
            (None, false) => "the card's firmware lacks RUD or SRD".into(),
        };
        let reason = match options.offload {
            Offload::Off => "offload was turned off".into(),
            _ if offers(Service::Rud) && offers(Service::Srd) => return Ok(device),
            Offload::Auto => lack(),
            Offload::On => return Err(Error::Unsupported(format!("{name}: {}", lack()))),
        };
        let nic = fallback::over_raw_queue(device, options)?;
        Self::start(nic, identity(Some(reason)), options, host_seed)
    }
}

/// Leaves a firmware ready. If that is the recovery image in place of one that stops at every
/// start, returns how that one stopped.
fn start_firmware(card: &Card, may_fall_back: bool) -> Result<Option<String>, Trouble> {
    let mut starts = 1..STARTS;
    loop {
        let Err(trouble) = card.restart() else { return Ok(None) };
        if !may_fall_back || !card.has_stopped() {
            return Err(trouble);
        }
        if starts.next().is_none() {
            return match card.boot_recovery_image() {
                Ok(()) => Ok(Some(trouble.cause)),
                Err(_) => Err(trouble),
            };
        }
    }
}
