//! The uenic card at register level, and the fabric between cards.
//!
//! A [`World`] holds cards that run the real firmware, in virtual time, and replays from a seed.
//! [`Live`] makes one follow the wall clock. A host meets a card as it would over PCIe: through
//! registers, mapped memory and interrupts. To test a program, use `uenic::sim` instead.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it, but for the
//! items that `uenic` re-exports.

mod bar;
mod card;
mod cipher;
pub mod cluster;
mod commands;
mod datapath;
mod directory;
mod engine;
mod fabric;
mod faults;
mod flash;
mod hardware;
mod host;
mod iommu;
mod link;
mod live;
mod mishaps;
mod model;
mod native;
mod packet;
mod port;
mod powered;
mod processor;
mod recorder;
mod registers;
mod spec;
mod strikes;
mod tap;
#[cfg(test)]
mod tests;
mod vfio_user;
mod world;

pub use card::CardId;
pub use directory::DirectoryError;
pub use engine::News;
pub use faults::{FabricStats, Faults, FaultsError};
pub use flash::{FLASH_BYTES, FlashOperations, PowerCut};
pub use host::VECTORS;
pub use iommu::{DmaAccess, IndirectMemory, MapError};
pub use live::Live;
pub use model::{Model, Shell};
pub use packet::{Packet, PacketKind};
pub use processor::INSTRUCTION_NS;
pub use recorder::RecordError;
pub use spec::{CardSpec, Otp, SpecError};
pub use strikes::{CardFault, Strike, When};
pub use tap::TapError;
pub use uenic_regs::BAR_BYTES;
pub use vfio_user::VfioUserServer;
pub use world::World;
