//! Cards in every state, in virtual time.

use std::net::Ipv4Addr;

use uenic::manage::{Check, FirmwareState, Manager, SelftestError};
use uenic::sim::Fabric;
use uenic::{EndpointConfig, Error, Offload, Options, Transport};
use uenic_boot::layout::{FLASH_BYTES, PROTECTED_BYTES};
use uenic_regs::{admin, boot, control, doorbell, identity, keys, port};

use crate::{PATIENCE, refusal, talk_to_itself};

const REBOOT: u32 = keys::REBOOT << 16;

fn fabric() -> Fabric {
    Fabric::builder().seed(3).cards(1).build().unwrap()
}

/// Its flash is blank from `offset` on, and it has just been powered on.
fn blank_from(offset: usize) -> Fabric {
    let fabric = fabric();
    fabric.overwrite_flash(0, offset, &vec![0xFF; FLASH_BYTES - offset]);
    fabric.kill(0);
    fabric.revive(0);
    fabric
}

#[test]
fn a_card_with_no_image_cannot_be_opened_but_can_be_managed() {
    let fabric = blank_from(0);
    let error = refusal(fabric.open(0), "found no image");
    assert!(error.to_string().contains("uenic fw flash"), "{error}");

    let manager = fabric.manage(0).unwrap();
    assert_eq!(manager.health().unwrap().firmware_state(), FirmwareState::Missing);
    let mut port = manager.port().unwrap();
    port.mtu = 1500;
    manager.set_port(&port).unwrap();
    assert_eq!(manager.port().unwrap(), port);
    refusal(manager.counters(), "found no image");
    refusal(manager.reset(false), "found no image");
    let selftest = manager.selftest(|_| {});
    assert!(matches!(selftest, Err(SelftestError::Failed { check: Check::Firmware, .. })));
}

#[test]
fn the_recovery_image_carries_traffic_with_offload_off_and_says_so() {
    let fabric = blank_from(PROTECTED_BYTES);
    refusal(fabric.open_with(0, &Options::default().offload(Offload::On)), "recovery image");
    let device = fabric.open(0).unwrap();
    assert!(device.info().fallback_reason.unwrap().contains("recovery image"));
    talk_to_itself(&device, 1).unwrap();
}

#[test]
fn an_open_waits_for_the_boot_rom() {
    let fabric = fabric();
    let manager = fabric.manage(0).unwrap();
    manager.write_register(boot::REBOOT_OFFSET, REBOOT, false).unwrap();
    let status = manager.read_register(control::STATUS_OFFSET).unwrap();
    assert!(!control::STATUS::READY.is_set(status));
    drop(manager);
    talk_to_itself(&fabric.open(0).unwrap(), 1).unwrap();
}

#[test]
fn a_manager_starts_its_firmware_queue_again_after_a_reset_or_a_reboot() {
    let fabric = fabric();
    talk_to_itself(&fabric.open(0).unwrap(), 3).unwrap();
    let manager = fabric.manage(0).unwrap();
    assert_eq!(manager.counters().unwrap().send_wrs, 3);
    manager.reset(false).unwrap();
    assert_eq!(manager.counters().unwrap().send_wrs, 3);
    manager.write_register(boot::REBOOT_OFFSET, REBOOT, false).unwrap();
    assert!(manager.info().unwrap().offload);
    assert_eq!(manager.health().unwrap().reboots(), 1);
}

#[test]
fn writes_that_would_break_an_application_are_refused_and_others_are_not() {
    let fabric = fabric();
    let device = fabric.open(0).unwrap();
    let manager = device.manager();
    for (offset, value) in [
        (control::RESET_OFFSET, 1),
        (boot::REBOOT_OFFSET, REBOOT),
        (admin::ADDRESS_LOW_OFFSET, 0),
        (port::IPV4_OFFSET, 0),
        (port::VLAN_OFFSET, 5),
        (doorbell::RING_OFFSET, 0),
    ] {
        let error = refusal(manager.write_register(offset, value, false), "--force");
        assert!(matches!(error, Error::InUse { .. }));
    }
    assert!(matches!(manager.selftest(|_| {}), Err(SelftestError::NotRun(Error::InUse { .. }))));
    manager.write_register(identity::SCRATCH_OFFSET, u32::MAX, false).unwrap();
    assert_eq!(manager.read_register(identity::SCRATCH_OFFSET).unwrap(), u32::MAX);
    for stray in [2, 0x2000, 0x3FFC, 0x8000, u32::MAX - 3] {
        refusal(manager.read_register(stray), "no register");
        refusal(manager.write_register(stray, 0, true), "no register");
    }
    talk_to_itself(&device, 1).unwrap();
}

#[test]
fn forced_resets_and_reboots_are_recovered_and_never_held_against_the_firmware() {
    for offload in [Offload::Auto, Offload::Off] {
        let fabric = fabric();
        let device = fabric.open_with(0, &Options::default().offload(offload)).unwrap();
        let manager = device.manager();
        for (offset, value) in [(control::RESET_OFFSET, 1), (boot::REBOOT_OFFSET, REBOOT)].repeat(4)
        {
            manager.write_register(offset, value, true).unwrap();
            assert_eq!(
                device.events(std::time::Duration::ZERO).unwrap(),
                [uenic::Event::Recovered]
            );
            talk_to_itself(&device, 1).unwrap();
        }
        assert_eq!(manager.running_image().unwrap().unwrap().slot, uenic::update::Slot::A);
        assert_eq!(manager.health().unwrap().application_failure(), None);
    }
}

#[test]
fn an_application_learns_that_its_card_was_rolled_back_under_it() {
    let fabric = fabric();
    let slot_b = uenic_boot::layout::slot_offset(uenic_firmware_iface::image::Slot::B);
    fabric.overwrite_flash(0, slot_b, &uenic_boot::make::factory_image());
    let manager = fabric.manage(0).unwrap();
    manager.write_register(uenic_regs::param::TRIAL_DEADLINE_OFFSET, 30_000, false).unwrap();
    manager.write_register(boot::REBOOT_OFFSET, REBOOT | 2, false).unwrap();
    assert!(manager.health().unwrap().trial_left().is_some());
    drop(manager);

    let device = fabric.open(0).unwrap();
    fabric.run_for(std::time::Duration::from_secs(31));
    assert_eq!(device.events(PATIENCE).unwrap(), [uenic::Event::Recovered]);
    let cause = device.last_recovery().unwrap();
    assert!(cause.contains("rebooted, because a trial's deadline passed"), "{cause}");
    talk_to_itself(&device, 1).unwrap();
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn an_application_learns_that_its_firmware_has_crashed_and_the_record_stays() {
    let built = std::env::var("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR");
    let image = std::fs::read(format!("{built}/test/late-panic.img")).unwrap();
    let fabric = Fabric::builder().cards(1).firmware(image).build().unwrap();
    refusal(fabric.open(0), "halted after a panic or a trap (see `uenic health`)");

    let health = fabric.manage(0).unwrap().health().unwrap();
    assert_eq!(health.last_stop(), Some("it halted after a panic or a trap"));
    assert!(String::from_utf8_lossy(&health.crash().unwrap().message).contains(".rs:"));
}

#[test]
fn the_port_of_an_owned_card_changes_only_while_it_has_no_endpoint() {
    let fabric = fabric();
    let device = fabric.open(0).unwrap();
    let (manager, queue) = (device.manager(), device.completion_queue(1).unwrap());
    let endpoint = || device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let mut port = manager.port().unwrap();
    port.ip = Ipv4Addr::new(192, 0, 2, 99).into();

    let first = endpoint();
    assert_eq!(manager.usage().unwrap().endpoints, 1);
    refusal(manager.set_port(&port), "while an endpoint exists");
    drop(first);
    manager.set_port(&port).unwrap();
    assert_eq!(endpoint().address().ip, port.ip);
}

#[test]
fn a_selftest_passes_on_a_card_with_no_addresses_and_leaves_no_trace() {
    let fabric = fabric();
    let manager = fabric.manage(0).unwrap();
    for offset in [port::IPV4_OFFSET, port::MAC_LOW_OFFSET, port::MAC_HIGH_OFFSET] {
        manager.write_register(offset, 0, false).unwrap();
    }
    manager.reset(false).unwrap();
    let (port, carried, mut passed) = (manager.port().unwrap(), fabric.stats().carried, Vec::new());
    manager.selftest(|check| passed.push(check)).unwrap();
    assert_eq!(passed, Check::ALL);
    assert_eq!((manager.port().unwrap(), fabric.stats().carried), (port, carried));
}

#[test]
fn a_card_that_vanishes_at_any_access_gives_an_error() {
    type Operation = fn(&Manager) -> Result<(), Box<dyn std::error::Error>>;
    let operations: [(usize, Operation); 4] = [
        (97, |manager| Ok(manager.health().map(drop)?)),
        (1, |manager| Ok(manager.reset(false)?)),
        (1, |manager| Ok(manager.port().map(drop)?)),
        (1, |manager| Ok(manager.selftest(|_| {})?)),
    ];
    for (stride, operation) in operations {
        let failures = (0..).step_by(stride).map_while(|accesses| {
            let fabric = fabric();
            let manager = fabric.manage(0).unwrap();
            fabric.vanish_after(0, accesses);
            operation(&manager).err().map(|error| error.to_string())
        });
        let failures: Vec<_> = failures.collect();
        assert!(failures.len() > 2, "{failures:?}");
        assert_eq!(failures.iter().find(|failure| !failure.contains("all ones")), None);
    }
}
