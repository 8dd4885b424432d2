//! Updating a card's firmware. These calls of [`Manager`](crate::manage::Manager) need no firmware
//! to be running, except to confirm it.
//!
//! This serves the `uenic` command, and is no part of the API.
//!
//! An image is flashed beside the one that runs, activated on trial, and confirmed. Until that last
//! step, the card returns to the old image by itself if the new one stops, its deadline passes or
//! the power fails. An application or a broker that has the card open goes on: its traffic pauses
//! for the reboot, and loses no message.
//!
//! ```
//! use std::ops::ControlFlow;
//! use uenic::update::{Activation, Slot, Version};
//!
//! # let image = uenic_boot::make::native_image(Version::new(2, 0, 0));
//! let fabric = uenic::sim::Fabric::builder().build()?;
//! let card = fabric.manage(0)?;
//!
//! card.flash(&image, |_progress| ControlFlow::Continue(()))?;
//! let running = card.activate(&Activation::default())?;
//! assert_eq!((running.slot, running.version), (Slot::B, Version::new(2, 0, 0)));
//! assert!(running.trial_left.is_some());
//!
//! card.confirm()?;
//! assert_eq!(card.firmware()?.running.and_then(|running| running.trial_left), None);
//! # Ok::<(), uenic::Error>(())
//! ```

mod activate;
mod confirm;
mod error;
mod flash;
mod lock;
mod quiesce;
mod settings;
mod state;
mod survey;
mod switch;
mod tenure;

pub use uenic_boot::{Digest, Key};
pub use uenic_firmware_iface::image::{BootReason, Choice, Refusal, Slot, Version};

pub use self::activate::Activation;
pub use self::confirm::Confirmation;
pub use self::error::UpdateError;
pub use self::flash::{FlashPlan, Progress};
pub use self::state::{Firmware, ImageInfo, Role, Running, SecureBoot, SlotState, hex};
pub(crate) use self::switch::{Order, Outcome, restart_under, switch};
