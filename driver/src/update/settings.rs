//! The registers that the boot ROM sets at power-on.

use uenic_boot::Settings;

use super::session::Card;
use crate::manage::Manager;
use crate::{Error, Result};

impl Manager {
    /// The offset and value of each `port` or `param` register that is stored in flash.
    pub(crate) fn permanent_settings(&self) -> Result<Vec<(u32, u32)>> {
        Card::of(self)?.exclusively("reading the permanent settings", |session| {
            Ok(session.flash(Settings::read)?.or_default().iter().collect())
        })
    }

    /// Stores each value, or with `None` forgets it, and keeps the rest. A power cut leaves all of
    /// the changes or none. The registers themselves stay as they are.
    pub(crate) fn store_settings(&self, changes: &[(u32, Option<u32>)]) -> Result<()> {
        Card::of(self)?.exclusively("storing permanent settings", |session| {
            let stored = session.flash(Settings::read)?;
            let mut settings = stored.clone().or_default();
            for &(offset, value) in changes {
                if !settings.set(offset, value) {
                    let cause = format!("the register at {offset:#x} cannot be stored in flash");
                    return Err(Error::InvalidArgument(cause));
                }
            }
            match stored {
                uenic_boot::Stored::Value(stored) if stored == settings => Ok(()),
                _ => session.flash(|flash| settings.store(flash)),
            }
        })
    }
}
