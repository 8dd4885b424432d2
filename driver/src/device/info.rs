//! What a device says about itself.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a device is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Backend {
    /// A card, through the kernel's VFIO.
    Vfio,
    /// A card that another process exports.
    VfioUser,
    /// A simulated card in this process.
    Simulator,
    /// No card: UDP sockets.
    Udp,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Vfio => "vfio",
            Self::VfioUser => "vfio-user",
            Self::Simulator => "sim",
            Self::Udp => "udp",
        })
    }
}

/// Which path a device has, and its limits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Info {
    /// The device's name; for `auto`, the name of what was chosen.
    pub name: String,
    /// How it is reached.
    pub backend: Backend,
    /// The transport runs in a card's firmware, not on the host.
    pub offload: bool,
    /// Why the transport runs on the host, if it does.
    pub fallback_reason: Option<String>,
    /// The JobID that this device sends and answers to.
    pub job: u32,
    /// The payload of a full packet, which is also the longest SRD message.
    pub payload_mtu: usize,
    /// How many endpoints can exist at once.
    pub max_endpoints: usize,
    /// How many completion queues can.
    pub max_completion_queues: usize,
    /// How many regions can.
    pub max_regions: usize,
    /// How many address handles can.
    pub max_address_handles: usize,
    /// How many delivery contexts can be open in each role. Beyond that, sends wait their turn.
    pub max_contexts: usize,
    /// What about the host slows the device now, or holds its traffic up. A broker's tenant is told
    /// of none; the broker's administrator sees them in `uenic info`.
    pub hindrances: Vec<crate::Hindrance>,
}

macro_rules! host_counters {
    ($($(#[doc = $doc:literal])* $name:ident,)*) => {
        /// What the driver has counted since the device was opened.
        ///
        /// With offload off, the first five count the raw frames that the host gives the card.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct HostCounters { $($(#[doc = $doc])* pub $name: u64,)* }

        impl HostCounters {
            /// What each counter means, in the order of [`iter`](Self::iter).
            #[doc(hidden)]
            pub const DESCRIPTIONS: &[&str] = &[$(concat!($($doc),*).trim_ascii(),)*];

            /// Each counter's name and value.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }
        }
    };
}

host_counters! {
    /// Send descriptors posted.
    descriptors_posted,
    /// Receive descriptors posted.
    receives_posted,
    /// Doorbells rung for send and receive queues.
    doorbell_writes,
    /// Doorbells rung to ask for an interrupt before sleeping.
    arm_writes,
    /// Registers read.
    register_reads,
    /// Admin commands submitted.
    submitted_cmds,
    /// Admin commands answered.
    completed_cmds,
    /// Admin commands refused.
    cmds_err,
    /// Admin commands never answered.
    no_completion_cmds,
    /// Heartbeats from the firmware.
    keep_alive_rcvd,
    /// Endpoints that could not be made.
    create_qp_err,
    /// Completion queues that could not be made.
    create_cq_err,
    /// Regions that could not be made.
    reg_mr_err,
    /// Address handles that could not be made.
    create_ah_err,
    /// Datagrams that the kernel would not take from the UDP fallback.
    socket_send_errors,
    /// Times that the firmware failed, and every object was made again.
    recoveries,
}
