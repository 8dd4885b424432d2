//! The registers that the boot ROM sets at power-on.

use uenic_boot::Settings;

use super::tenure::Card;
use crate::manage::Manager;
use crate::{Error, Result};

impl Manager {
    /// The offset and value of each `port` or `param` register that is stored in flash.
    pub(crate) fn permanent_settings(&self) -> Result<Vec<(u32, u32)>> {
        Card::of(self)?.exclusively("reading the permanent settings", |tenure| {
            Ok(tenure.flash(Settings::read)?.or_default().iter().collect())
        })
    }

    /// Stores each value, or with `None` forgets it, and keeps the rest. A power cut leaves all of
    /// the changes or none. The registers themselves stay as they are.
    pub(crate) fn store_settings(&self, changes: &[(u32, Option<u32>)]) -> Result<()> {
        Card::of(self)?.exclusively("storing permanent settings", |tenure| {
            let stored = tenure.flash(Settings::read)?;
            let mut settings = stored.clone().or_default();
            for &(offset, value) in changes {
                if !settings.set(offset, value) {
                    let cause = format!("the register at {offset:#x} cannot be stored in flash");
                    return Err(Error::InvalidArgument(cause));
                }
            }
            match stored {
                uenic_boot::Stored::Value(stored) if stored == settings => Ok(()),
                _ => tenure.flash(|flash| settings.store(flash)),
            }
        })
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use std::ops::ControlFlow;

    use uenic_regs::param::{WINDOW_OFFSET, WINDOW_RESET};
    use uenic_regs::port::IPV4_OFFSET;
    use uenic_regs::{boot, identity};

    use crate::sim::{Fabric, PowerCut};
    use crate::update::{Activation, Version};

    fn store(fabric: &Fabric, value: u32) -> crate::Result<()> {
        fabric
            .manage(0)?
            .store_settings(&[(WINDOW_OFFSET, Some(value)), (IPV4_OFFSET, Some(value))])
    }

    fn after_power_cycle(fabric: &Fabric) -> [u32; 2] {
        fabric.kill(0);
        fabric.revive(0);
        let card = fabric.manage(0).unwrap();
        card.running_image().unwrap();
        [WINDOW_OFFSET, IPV4_OFFSET].map(|offset| card.read_register(offset).unwrap())
    }

    #[test]
    fn a_power_cut_at_any_write_leaves_all_the_old_settings_or_all_the_new() {
        let fabric = Fabric::builder().seed(3).cards(1).build().unwrap();
        let writes = || fabric.flash_operations(0).programs + fabric.flash_operations(0).erases;
        for value in 1..=50 {
            let (old, flash, before) = (after_power_cycle(&fabric), fabric.flash(0), writes());
            store(&fabric, value).unwrap();
            let (done, count) = (fabric.flash(0), writes() - before);
            assert_eq!(count, if value % 16 == 1 { 2 } else { 1 });
            for write in 1..=count {
                for cut in [PowerCut::Before, PowerCut::Torn, PowerCut::After] {
                    fabric.overwrite_flash(0, 0, &flash);
                    fabric.cut_power_at(0, write, cut);
                    store(&fabric, value).unwrap_err();
                    let found = after_power_cycle(&fabric);
                    assert!(found == old || found == [value; 2], "{cut:?} at {write} of {value}");
                    store(&fabric, value + 100).unwrap();
                    assert_eq!(after_power_cycle(&fabric), [value + 100; 2]);
                }
            }
            fabric.overwrite_flash(0, 0, &done);
        }
    }

    #[test]
    fn settings_apply_at_power_on_only_and_outlast_an_update_and_a_rollback() {
        let fabric = Fabric::builder().cards(1).build().unwrap();
        store(&fabric, 65536).unwrap();
        let card = fabric.manage(0).unwrap();
        let image = uenic_boot::make::native_image(Version::new(9, 0, 0));
        card.flash(&image, |_| ControlFlow::Continue(())).unwrap();
        card.activate(&Activation::default()).unwrap();
        card.confirm().unwrap();
        card.roll_back(false).unwrap();
        assert_eq!(card.read_register(WINDOW_OFFSET).unwrap(), WINDOW_RESET);
        drop(card);
        assert_eq!(after_power_cycle(&fabric), [65536; 2]);

        let card = fabric.manage(0).unwrap();
        for offset in [identity::SCRATCH_OFFSET, boot::REBOOT_OFFSET, WINDOW_OFFSET + 1] {
            card.store_settings(&[(IPV4_OFFSET, None), (offset, Some(1))]).unwrap_err();
        }
        card.store_settings(&[(WINDOW_OFFSET, None)]).unwrap();
        assert_eq!(card.permanent_settings().unwrap(), [(IPV4_OFFSET, 65536)]);
        drop(card);
        assert_eq!(after_power_cycle(&fabric), [WINDOW_RESET, 65536]);
    }
}
