//! Limits of the host that an open device works around, or waits out.

use std::net::SocketAddr;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// Something about the host that slows a device or holds its traffic up, though no call fails. Its
/// text gives the cause and the remedy. See [`Info::hindrances`](crate::Info::hindrances).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Hindrance {
    /// The kernel refuses the UDP fallback's datagrams. They count as lost, and are sent again.
    #[non_exhaustive]
    SendsRefused {
        /// Where the latest was going.
        to: SocketAddr,
        /// What the kernel said.
        errno: i32,
    },
    /// The kernel lacks UDP segmentation offload, or has refused it, so datagrams leave singly.
    #[non_exhaustive]
    NoSegmentation {
        /// What the kernel said.
        errno: i32,
    },
    /// The UDP fallback's window is cut to fit its socket's buffer.
    #[non_exhaustive]
    SmallSocketBuffer {
        /// What the kernel allows, as `net.core.rmem_max` counts it.
        limit_bytes: usize,
        /// What the full window needs.
        wanted_bytes: usize,
    },
    /// More completion queues share each interrupt vector than the card would need.
    #[non_exhaustive]
    FewVectors {
        /// How many the kernel gave.
        given: usize,
        /// How many the driver asked for.
        wanted: usize,
    },
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let said = io::Error::from_raw_os_error;
        match *self {
            Self::SendsRefused { to, errno } => {
                let remedy = match errno {
                    libc::EPERM => format!(
                        "have this host's firewall pass UDP to port {} (see `nft list ruleset`)",
                        to.port()
                    ),
                    libc::EMSGSIZE => "raise the link's MTU, or lower the payload MTU".into(),
                    _ => format!("see what `ip route get {}` says", to.ip()),
                };
                write!(f, "the kernel refuses datagrams to {to}: {}; {remedy}", said(errno))
            }
            Self::NoSegmentation { errno } => write!(
                f,
                "the kernel refuses UDP segmentation offload: {}; datagrams leave singly, which is \
                 slower; it needs Linux 4.18, and a route with checksum offload and no IPsec",
                said(errno)
            ),
            Self::SmallSocketBuffer { limit_bytes, wanted_bytes } => write!(
                f,
                "a socket's buffer is limited to {limit_bytes} bytes, which cuts the window and \
                 slows bulk transfers; as root, run `sysctl -w net.core.rmem_max={wanted_bytes} \
                 net.core.wmem_max={wanted_bytes}`, and open the device again"
            ),
            Self::FewVectors { given, wanted } => write!(
                f,
                "the kernel gave {given} of {wanted} interrupt vectors, so queues share them and \
                 may wake needlessly; free some of those in /proc/interrupts, and open the card again"
            ),
        }
    }
}
