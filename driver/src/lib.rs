//! The driver.
#![allow(dead_code)]

mod clock;
mod dma;
mod error;
mod pci;

pub use error::{Error, Result, Table};
