//! The devices `sim` and `sim:DIR`.

use std::io::ErrorKind;
use std::path::Path;

use uenic_hwsim::{DirectoryError, Live, World};

use super::Fabric;
use super::fabric::Mode;
use crate::pci::{self, Function};
use crate::{Error, Result};

/// One card, on a live fabric of its own. With a directory, it is the card that is kept there.
pub(crate) fn standalone(directory: Option<&Path>) -> Result<Box<dyn Function>> {
    let seed = pci::random_seed();
    let world = match directory {
        None => World::new(seed, 1),
        Some(path) => World::kept_in(path, seed).map_err(|error| explain(error, path))?,
    };
    Fabric::new(Mode::Live(Live::start(world)), seed, 1).function(0)
}

fn explain(error: DirectoryError, path: &Path) -> Error {
    let DirectoryError { kind, cause, remedy } = error;
    let device = format!("sim:{}", path.display());
    match kind {
        ErrorKind::ResourceBusy => Error::InUse { device, cause, remedy },
        ErrorKind::PermissionDenied => Error::Forbidden { device, cause, remedy },
        _ => Error::Unavailable { device, cause, remedy },
    }
}
