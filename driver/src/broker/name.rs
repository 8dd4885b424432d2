//! How a broker is named and found.

use std::fmt;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::control::place::{connect_to, with_address};
use crate::device::target::Target;
use crate::{Error, Result};

/// Holds a folder for each card that has a broker, named by its PCI address.
const SYSTEM_FOLDER: &str = "/run/uenic";
/// Anyone may connect to this.
pub(super) const TENANT_SOCKET: &str = "tenant.sock";
/// Whoever may connect to this may change the rules.
pub(super) const ADMIN_SOCKET: &str = "admin.sock";

/// `broker:DIR`, or `job:FD:DIR`.
#[derive(Clone)]
pub(crate) struct BrokerName {
    pub(crate) folder: PathBuf,
    /// Where the process has a job's descriptor, unless its launcher has closed that.
    pub(crate) descriptor: Option<RawFd>,
}

impl BrokerName {
    pub(super) fn of(folder: &Path) -> Self {
        Self { folder: folder.into(), descriptor: None }
    }

    /// The broker that is named, or that the system runs for a card.
    pub(crate) fn serving(target: &Target) -> Option<Self> {
        match target {
            Target::Broker(name) => Some(name.clone()),
            Target::Pci(address) => {
                let folder = Path::new(SYSTEM_FOLDER).join(address.to_string());
                // A broker that is too busy to take a connection is there all the same.
                let attempt = with_address(&folder.join(TENANT_SOCKET), connect_to);
                matches!(attempt, Ok(_) | Err(rustix::io::Errno::AGAIN)).then(|| Self::of(&folder))
            }
            _ => None,
        }
    }

    pub(super) fn find(device: &str) -> Result<Self> {
        Self::serving(&Target::parse(device)?).ok_or_else(|| Error::NotFound {
            device: device.into(),
            cause: "no broker is known to serve it".into(),
            remedy: "run `uenic serve DIR`, and name the device broker:DIR".into(),
        })
    }
}

impl FromStr for BrokerName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let parts = match name.split_once(':') {
            Some(("broker", folder)) => Some((None, folder)),
            Some(("job", rest)) => rest.split_once(':').and_then(|(number, folder)| {
                Some((Some(number.parse().ok().filter(|&number| number >= 0)?), folder))
            }),
            _ => None,
        };
        match parts.filter(|(_, folder)| !folder.is_empty()) {
            Some((descriptor, folder)) => Ok(Self { folder: folder.into(), descriptor }),
            None => Err(Error::InvalidArgument(format!(
                "{name:?} is not a device; write broker:DIR, or let `uenic job run` write job:FD:DIR"
            ))),
        }
    }
}

impl fmt::Display for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.descriptor {
            None => write!(f, "broker:{}", self.folder.display()),
            Some(number) => write!(f, "job:{number}:{}", self.folder.display()),
        }
    }
}

/// The name of the broker that the device `auto` leads to, if it leads to one.
pub fn system() -> Option<String> {
    locate("auto").ok()?.map(|folder| BrokerName::of(&folder).to_string())
}

/// The folder of the broker that a device's name leads to, if it leads to one.
pub(crate) fn locate(device: &str) -> Result<Option<PathBuf>> {
    Ok(BrokerName::serving(&Target::parse(device)?).map(|name| name.folder))
}
