//! Real programs, good and broken, on a locked card with the real boot ROM.

use std::time::Duration;

use uenic::update::{Activation, BootReason, Slot, UpdateError};
use uenic::{Error, Result};
use uenic_boot::Image;
use uenic_boot::make::{self, Options};

use crate::rig::{Rig, Rom, assert_fails, built, key};

/// With a counter above the card's, which a failed trial must not raise.
fn correctly_signed(name: &str) -> Vec<u8> {
    let options = Options { security_counter: 9, ..Options::default() };
    let image = make::image(Image::parse(&built(name)).unwrap().program, &options).unwrap();
    make::sign(&image, &key(1), None).unwrap()
}

fn try_out(rig: &Rig, name: &str) -> Result<()> {
    rig.flash(&correctly_signed(name))?;
    rig.card().activate(&Activation::default().deadline(Duration::from_secs(30))).map(drop)
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_signed_image_that_hangs_or_writes_garbage_is_rolled_back_with_no_host_help() {
    let rig = Rig::locked(Rom::RiscV, Some(2));
    let (otp, port) = (rig.fabric.otp(0), rig.card().port().unwrap());
    for name in ["hang", "garbage", "panic", "trap", "overflow", "late-panic", "ready-hang"] {
        rig.flash(&correctly_signed(&format!("test/{name}.img"))).unwrap();
        let flash = rig.fabric.flash(0);
        let card = rig.card();
        card.write_register(uenic_regs::param::TRIAL_DEADLINE_OFFSET, 200, false).unwrap();
        card.write_register(uenic_regs::boot::REBOOT_OFFSET, 0xB007_0001, false).unwrap();
        // From here to the end of the wait, the host touches no register.
        rig.fabric.run_for(Duration::from_secs(2));

        let firmware = card.firmware().unwrap();
        let reason =
            if name == "ready-hang" { BootReason::TrialExpired } else { BootReason::TrialStopped };
        assert_eq!(firmware.boot_reason, reason, "{name}");
        assert_eq!(firmware.running.unwrap().slot, Slot::B, "{name}");
        assert!(rig.fabric.flash(0) == flash && rig.fabric.otp(0) == otp, "{name}");
        assert_eq!(card.port().unwrap(), port, "{name}");
        card.counters().unwrap();
    }
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn an_activation_reports_a_rollback_and_its_cause() {
    let rig = Rig::locked(Rom::RiscV, None);
    for (name, saying) in [("hang", "the watchdog"), ("panic", "a panic"), ("garbage", "refused")] {
        match try_out(&rig, &format!("test/{name}.img")) {
            Err(Error::Update(UpdateError::RolledBack {
                slot: Slot::A, cause, running, ..
            })) => {
                assert!(cause.contains(saying), "{name}: {cause}");
                assert_eq!(running.unwrap().slot, Slot::B);
            }
            other => panic!("{name}: {other:?}"),
        }
    }
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn an_image_that_only_claims_to_be_ready_cannot_be_confirmed() {
    let rig = Rig::locked(Rom::RiscV, None);
    try_out(&rig, "test/ready-hang.img").unwrap();
    assert_fails(rig.card().confirm(), "does not answer");
    assert_eq!(rig.card().roll_back(false).unwrap().slot, Slot::B);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn what_is_flashed_is_what_runs() {
    let rig = Rig::locked(Rom::RiscV, None);
    let endpoints = || rig.fabric.open(0).unwrap().info().max_endpoints;
    rig.update(&correctly_signed("uenic.img")).unwrap();
    let usual = endpoints();
    assert!(usual > 5 && rig.fabric.firmware_instructions(0) > 0);
    rig.update(&correctly_signed("test/variant.img")).unwrap();
    rig.power_cycle();
    assert_eq!(endpoints(), 5);
    rig.card().roll_back(false).unwrap();
    assert_eq!(endpoints(), usual);
}
