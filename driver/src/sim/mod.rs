//! Simulated cards on a faulty network, for testing your own programs without hardware or root.
//!
//! A [`Fabric`] hands out ordinary [`Device`](crate::Device)s: the real driver runs on a model of the
//! card, which runs the real firmware. Fabrics share nothing, so tests can run in parallel.
//!
//! ```
//! use std::time::Duration;
//! use uenic::sim::{Fabric, PacketKind};
//! use uenic::{EndpointConfig, Failure, Transport};
//!
//! let fabric = Fabric::builder().seed(7).build()?;
//! let (near, far) = (fabric.open(0)?, fabric.open(1)?);
//! let config = EndpointConfig::new(Transport::Srd);
//! let (mut sent, mut received) = (near.completion_queue(8)?, far.completion_queue(8)?);
//! let mut sender = near.endpoint(&sent, &config)?;
//! let mut receiver = far.endpoint(&received, &config)?;
//! let peer = near.address_handle(receiver.address())?;
//! let patience = Duration::from_secs(120);
//!
//! // The network loses a message, and the card sends it again.
//! fabric.drop_next(PacketKind::Data);
//! let mut message = near.buffer(8)?;
//! message.copy_from_slice(b"gradient");
//! receiver.receive(far.buffer(8)?, 0)?;
//! sender.send(&peer, message, 1)?;
//!
//! let arrival = received.wait(patience)?.next().expect("no message");
//! assert_eq!(&arrival.buffer[..], b"gradient");
//! let first = sent.wait(patience)?.next().expect("no completion");
//! assert_eq!(first.result, Ok(()));
//! assert_eq!(near.counters()?.retrans_pkts, 1);
//!
//! // The peer dies. Finding that out takes a minute, but a virtual one.
//! fabric.kill(1);
//! sender.send(&peer, first.buffer, 2)?;
//! let second = sent.wait(patience)?.next().expect("no completion");
//! assert_eq!(second.result, Err(Failure::Unresponsive));
//! assert!(fabric.now() >= Duration::from_secs(60));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Time
//!
//! Time is virtual. It moves when a device waits or a poll finds nothing, and then it moves for
//! every card, so one thread can play all the peers, and a minute's timeout takes no time. With one
//! thread, the same seed gives the same run. For several threads, epoll or tokio, make the fabric
//! [`live`](FabricBuilder::live).

mod builder;
mod card;
mod fabric;
mod faults;
mod function;
mod mishaps;
mod serve;
mod standalone;
mod stepped;

pub use builder::FabricBuilder;
pub use fabric::Fabric;
pub use faults::Faults;
pub use serve::Server;
pub(crate) use standalone::standalone;
pub use uenic_hwsim::{CardFault, FabricStats, Packet, PacketKind, When};
#[doc(hidden)]
pub use uenic_hwsim::{DmaAccess, FlashOperations, PowerCut, Strike, cluster};
