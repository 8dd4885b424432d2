//! Updates, through the calls behind `uenic fw`. Each reboot here runs the boot ROM in full.

use std::ops::ControlFlow;

use uenic::manage::Manager;
use uenic::update::{Activation, BootReason, Slot, UpdateError};
use uenic::{Error, Transport};
use uenic_regs::control::{self, STOP};
use uenic_verilator_tests::card::{Build, firmware_file};

use crate::rig::{Backend, Rig, Setup};

const WATCHDOG: u32 = 2;

/// Flashes one of the test images, and checks that the chip holds it.
fn flash(name: &str) -> (Rig, Manager) {
    let rig = Rig::new(Setup { backend: Backend::Sim, transport: Transport::Rud });
    let card = Build::booted().plug_into(rig.fabric(), 0);
    rig.kill(1);
    let (manager, image) = (rig.fabric().manage(0).unwrap(), firmware_file(name));
    let holds_it = || card.flash().chunks(4096).any(|sector| sector == &image[..4096]);
    assert!(!holds_it());
    assert_eq!(manager.flash(&image, |_| ControlFlow::Continue(())).unwrap().slot, Slot::B);
    assert!(holds_it());
    (rig, manager)
}

#[test]
fn a_flashed_image_is_activated_and_confirmed_and_is_what_runs() {
    let (rig, manager) = flash("test/variant.img");
    let running = manager.activate(&Activation::default()).unwrap();
    assert!(running.slot == Slot::B && running.trial_left.is_some(), "{running:?}");
    assert_eq!(manager.confirm().unwrap().running.trial_left, None);
    drop(manager);

    let (mut node, mut peer) = (rig.node(0), rig.node(2));
    assert_eq!(node.device.info().max_endpoints, 5, "this is not the variant");
    node.deliver(&mut peer, 1, 9000);
}

#[test]
fn the_watchdog_rolls_back_an_image_that_hangs() {
    let (rig, manager) = flash("test/hang.img");
    let error = manager.activate(&Activation::default()).unwrap_err();
    let Error::Update(UpdateError::RolledBack { reason, running: Some(running), .. }) = error
    else {
        panic!("{error}");
    };
    assert_eq!((reason, running.slot), (BootReason::TrialStopped, Slot::A));
    assert_eq!(STOP::CAUSE.read(manager.read_register(control::STOP_OFFSET).unwrap()), WATCHDOG);
    let crash = manager.health().unwrap().crash().expect("the interrupt did not reach the core");
    assert_ne!(crash.pc.get(), 0);
    drop(manager);

    rig.node(0).deliver(&mut rig.node(2), 1, 9000);
}
