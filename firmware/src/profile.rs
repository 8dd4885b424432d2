//! Table sizes and timing, which differ between a card and a host.

/// What the firmware is started with.
#[derive(Clone, Copy, Debug)]
pub struct Profile {}

impl Profile {
    /// For a card on a data-centre fabric.
    pub const CARD: Self = Self {};
}
