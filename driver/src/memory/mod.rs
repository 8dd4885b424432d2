//! The memory that operations use: the driver's own, the application's, and what peers may reach.

pub(crate) mod access;
pub(crate) mod buffer;
mod foreign;
pub(crate) mod memfd;
pub(crate) mod region;
pub(crate) mod shadow;
pub(crate) mod window;
