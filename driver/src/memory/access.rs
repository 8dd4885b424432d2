//! What peers may do with a window, and the key that they name it by.

use std::fmt;
use std::str::FromStr;

use uenic_firmware_iface::admin::Rights;

use crate::{Error, Result};

/// What peers call a [`Window`](crate::Window). Ours have 32 bits and a flag; other implementations use all 64.
///
/// ```
/// let key: uenic::RemoteKey = "0x2a".parse()?;
/// assert_eq!((key.0, key.to_string()), (42, "0x2a".into()));
/// assert_eq!(uenic::RemoteKey::from_bytes(key.to_bytes()), key);
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub u64);

impl RemoteKey {
    /// Marks, in Ultra Ethernet's keys, a window that RUDI may use.
    pub(crate) const IDEMPOTENT: u64 = 1 << 63;

    /// The key in a form that is the same on every host.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(u64::from_be_bytes(bytes))
    }
}

impl fmt::Display for RemoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl FromStr for RemoteKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.trim();
        let (digits, radix) = number.strip_prefix("0x").map_or((number, 10), |hex| (hex, 16));
        u64::from_str_radix(digits, radix).map(Self).map_err(|_| {
            Error::InvalidArgument(format!(
                "{text:?} is not a memory key; write 64 bits in decimal, or in hexadecimal after 0x"
            ))
        })
    }
}

/// What peers may do with a [`Window`](crate::Window), and under which key.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// let window = device.window(4096, Access::new().read().write().key(42))?;
/// assert_eq!(window.key(), RemoteKey(42));
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Access {
    pub(super) rights: u8,
    pub(super) key: Option<u32>,
}

impl Access {
    /// Nothing yet, under a random key.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(self, grant: fn(&mut Rights, bool)) -> Self {
        let mut rights = Rights(self.rights);
        grant(&mut rights, true);
        Self { rights: rights.0, ..self }
    }

    pub(crate) fn lets_peers_write(self) -> bool {
        Rights(self.rights).write() || Rights(self.rights).atomic()
    }

    /// They may read it.
    pub fn read(self) -> Self {
        self.with(Rights::set_read)
    }

    /// They may write it.
    pub fn write(self) -> Self {
        self.with(Rights::set_write)
    }

    /// They may change it by atomics. To fetch the old values they need to read it too.
    pub fn atomic(self) -> Self {
        self.with(Rights::set_atomic)
    }

    /// They may do so by [RUDI](crate::Transport::Rudi), which can repeat a write late.
    pub fn idempotent(self) -> Self {
        self.with(Rights::set_idempotent)
    }

    /// They may be of any job, through an [absolute](crate::EndpointConfig::absolute) endpoint.
    pub fn any_job(self) -> Self {
        self.with(Rights::set_any_job)
    }

    /// Chooses the key.
    pub fn key(self, key: u32) -> Self {
        Self { key: Some(key), ..self }
    }
}
