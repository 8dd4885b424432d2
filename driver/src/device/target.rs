//! What a device's name stands for.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use uenic_firmware::wire::UDP_PORT;

use crate::broker::BrokerName;
use crate::endpoint::address::parse_socket;
use crate::pci::Function;
use crate::pci::sysfs::{CardListing, PciAddress, VFIO_DRIVER};
use crate::pci::vfio::Vfio;
use crate::pci::vfio_user::VfioUser;
use crate::{Backend, Error, Result};

pub(crate) enum Target {
    Pci(PciAddress),
    VfioUser(PathBuf),
    /// With the folder that keeps its state, if it has one.
    Simulator(Option<PathBuf>),
    Udp {
        local: SocketAddr,
        reason: &'static str,
    },
    Broker(BrokerName),
}

/// What a [`Target`] is, once it has been opened.
pub(crate) enum Medium {
    Function(Box<dyn Function>, Backend),
    Sockets { local: SocketAddr, reason: &'static str },
}

impl Target {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        match name.split_once(':') {
            _ if name == "auto" => Self::choose(),
            _ if name == "sim" => Ok(Self::Simulator(None)),
            Some(("sim", "")) => Err(Error::InvalidArgument(
                "\"sim:\" names no folder; write sim, or sim:DIR".into(),
            )),
            Some(("sim", folder)) => Ok(Self::Simulator(Some(folder.into()))),
            Some(("vfio-user", socket)) => Ok(Self::VfioUser(socket.into())),
            Some(("broker" | "job", _)) => name.parse().map(Self::Broker),
            Some(("udp", local)) => match parse_socket(local) {
                Some(local) => Ok(Self::Udp { local, reason: "it was asked for by name" }),
                None => Err(Error::InvalidArgument(format!(
                    "{name:?} is not a device; write udp:IP or udp:IP:PORT"
                ))),
            },
            _ => name.parse().map(Self::Pci).map_err(|_| {
                Error::InvalidArgument(format!(
                    "{name:?} is not a device; use auto, a PCI address, sim[:DIR], vfio-user:SOCKET, udp:IP[:PORT] or broker:DIR"
                ))
            }),
        }
    }

    fn choose() -> Result<Self> {
        let is_bound = |card: &CardListing| card.driver.as_deref() == Some(VFIO_DRIVER);
        let bound = crate::cards()?.into_iter().filter(is_bound).map(|card| card.address);
        match &bound.collect::<Vec<_>>()[..] {
            [] => Ok(Self::Udp {
                local: (Ipv4Addr::UNSPECIFIED, UDP_PORT).into(),
                reason: "no card is bound to vfio-pci",
            }),
            [only] => only.parse().map(Self::Pci),
            several => Err(Error::Unavailable {
                device: "auto".into(),
                cause: format!("several cards are bound to vfio-pci: {}", several.join(", ")),
                remedy: "name one by its address".into(),
            }),
        }
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Pci(address) => address.to_string(),
            Self::VfioUser(socket) => format!("vfio-user:{}", socket.display()),
            Self::Simulator(None) => "sim".into(),
            Self::Simulator(Some(folder)) => format!("sim:{}", folder.display()),
            Self::Udp { local, .. } if local.port() == UDP_PORT => format!("udp:{}", local.ip()),
            Self::Udp { local, .. } => format!("udp:{local}"),
            Self::Broker(name) => name.to_string(),
        }
    }

    pub(crate) fn open(&self) -> Result<Medium> {
        let (function, backend): (Box<dyn Function>, _) = match self {
            Self::Pci(address) => (Box::new(Vfio::open(*address)?), Backend::Vfio),
            Self::VfioUser(socket) => (Box::new(VfioUser::open(socket)?), Backend::VfioUser),
            #[cfg(feature = "sim")]
            Self::Simulator(folder) => {
                (crate::sim::standalone(folder.as_deref())?, Backend::Simulator)
            }
            #[cfg(not(feature = "sim"))]
            Self::Simulator(_) => {
                return Err(Error::Unsupported(
                    "sim: this build has no simulator; turn on the `sim` feature of uenic".into(),
                ));
            }
            &Self::Udp { local, reason } => return Ok(Medium::Sockets { local, reason }),
            Self::Broker(name) => {
                return Err(Error::InUse {
                    device: name.to_string(),
                    cause: "this needs the device to itself, but a broker holds it".into(),
                    remedy: "stop the broker, and name the device itself".into(),
                });
            }
        };
        Ok(Medium::Function(function, backend))
    }
}
