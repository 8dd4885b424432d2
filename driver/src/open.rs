//! From a device's name to an open device.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use uenic_firmware::wire::UDP_PORT;
use uenic_firmware_iface::admin::Service;

use crate::address::parse_socket;
use crate::device::Identity;
use crate::nic::Card;
use crate::pci::sysfs::{CardListing, PciAddress, VFIO_DRIVER};
use crate::pci::vfio::Vfio;
use crate::pci::vfio_user::VfioUser;
use crate::pci::{self, Function};
use crate::{Backend, Device, Error, Offload, Options, Result, fallback};

impl Device {
    /// Opens a device with the default [`Options`].
    ///
    /// | Name | Device |
    /// | --- | --- |
    /// | `auto` | the one card that is bound to VFIO, or with none, `udp:0.0.0.0` |
    /// | `0000:03:00.0` | that card, through VFIO |
    /// | `vfio-user:SOCKET` | a card that `uenic sim serve` exports |
    /// | `sim` | a simulated card, alone on its fabric |
    /// | `udp:IP` | the software fallback on port 4793 of that local address; `0.0.0.0` for all |
    /// | `udp:IP:PORT` | the same with 16 ports of its own from `PORT` on; 0 for any |
    ///
    /// A device that is named outright is never replaced by another.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &Options::default())
    }

    /// Opens a device; see [`open`](Self::open).
    pub fn open_with(name: &str, options: &Options) -> Result<Self> {
        match name.split_once(':') {
            _ if name == "auto" => Self::open_auto(options),
            #[cfg(feature = "sim")]
            _ if name == "sim" => crate::sim::open_standalone(name, options),
            #[cfg(not(feature = "sim"))]
            _ if name == "sim" => Err(Error::Unsupported(
                "sim: this build has no simulator; turn on the `sim` feature of uenic".into(),
            )),
            Some(("udp", local)) => match parse_socket(local) {
                Some(SocketAddr::V4(local)) => {
                    Self::on_sockets(local, "it was asked for by name", options)
                }
                Some(SocketAddr::V6(_)) => {
                    Err(Error::Unsupported(format!("{name}: this release speaks IPv4")))
                }
                None => Err(Error::InvalidArgument(format!(
                    "{name:?} is not a device; write udp:IP or udp:IP:PORT"
                ))),
            },
            Some(("vfio-user", socket)) => {
                let function = VfioUser::open(socket.as_ref())?;
                Self::on_function(Box::new(function), Backend::VfioUser, name.into(), options)
            }
            _ => match name.parse() {
                Ok(address) => Self::on_card(address, options),
                Err(_) => Err(Error::InvalidArgument(format!(
                    "{name:?} is not a device; use auto, a PCI address, sim, vfio-user:SOCKET or udp:IP[:PORT]"
                ))),
            },
        }
    }

    fn open_auto(options: &Options) -> Result<Self> {
        let is_bound = |card: &CardListing| card.driver.as_deref() == Some(VFIO_DRIVER);
        let bound = crate::cards()?.into_iter().filter(is_bound).map(|card| card.address);
        match &bound.collect::<Vec<_>>()[..] {
            [] => Self::on_sockets(
                SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, UDP_PORT),
                "no card is bound to vfio-pci",
                options,
            ),
            [only] => Self::on_card(only.parse()?, options),
            several => Err(Error::Unavailable {
                device: "auto".into(),
                cause: format!("several cards are bound to vfio-pci: {}", several.join(", ")),
                remedy: "name one by its address".into(),
            }),
        }
    }

    fn on_card(address: PciAddress, options: &Options) -> Result<Self> {
        let function = Vfio::open(address)?;
        Self::on_function(Box::new(function), Backend::Vfio, address.to_string(), options)
    }

    fn on_sockets(local: SocketAddrV4, reason: &str, options: &Options) -> Result<Self> {
        if options.offload == Offload::On {
            return Err(Error::Unsupported(format!(
                "offload needs a card, but the device is the UDP fallback: {reason}"
            )));
        }
        let (nic, name) = fallback::over_sockets(local)?;
        let identity =
            Identity { name, backend: Backend::Udp, fallback_reason: Some(reason.into()) };
        Self::start(nic, identity, options, pci::random_seed())
    }

    pub(crate) fn on_function(
        function: Box<dyn Function>,
        backend: Backend,
        name: String,
        options: &Options,
    ) -> Result<Self> {
        let (card_seed, host_seed) = (function.seed(), function.seed());
        let card = Arc::new(Card::open(function, &name)?);
        let identity = |fallback_reason| Identity { name: name.clone(), backend, fallback_reason };
        let device = Self::start(card, identity(None), options, card_seed)?;

        let offers = |service| device.shared.limits.offers(service);
        let reason = match options.offload {
            Offload::Off => "offload was turned off",
            _ if offers(Service::Rud) && offers(Service::Srd) => return Ok(device),
            Offload::Auto => "the card's firmware lacks RUD or SRD",
            Offload::On => {
                return Err(Error::Unsupported(format!(
                    "{name}: the card's firmware lacks RUD or SRD"
                )));
            }
        };
        Self::start(
            fallback::over_raw_queue(device)?,
            identity(Some(reason.into())),
            options,
            host_seed,
        )
    }
}
