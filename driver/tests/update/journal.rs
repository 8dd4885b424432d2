//! Journal records made by hand, from the documented format.

use std::time::Duration;

use crc_fast::CrcAlgorithm::Crc32Iscsi;
use uenic::update::{Activation, BootReason, Slot};
use uenic_boot::layout::{CONFIRMATIONS_OFFSET, PAGE_BYTES, SETTINGS_OFFSET};
use uenic_regs::{boot, identity, otp, param};

use crate::rig::{FACTORY, Rig, Rom, image};

on_both_roms![
    sequence_numbers_wrap,
    settings_reach_only_the_port_and_the_parameters,
    a_confirmation_that_was_killed_after_its_record_is_no_rollback,
];

pub fn record(magic: &[u8; 4], format: u32, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let mut page = [magic, &format.to_le_bytes(), &sequence.to_le_bytes(), payload].concat();
    page.resize(PAGE_BYTES - 4, 0);
    page.extend((crc_fast::checksum(Crc32Iscsi, &page) as u32).to_le_bytes());
    page
}

fn sequence_numbers_wrap(rom: Rom) {
    let rig = Rig::new(rom);
    let in_slot_a = [&[1][..], &rig.card().running_image().unwrap().unwrap().sha256].concat();
    rig.fabric.overwrite_flash(0, CONFIRMATIONS_OFFSET, &record(b"UECF", 1, u32::MAX, &in_slot_a));
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::A, FACTORY));
    rig.update(&image(2)).unwrap();
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::B, 2));
}

fn settings_reach_only_the_port_and_the_parameters(rom: Rom) {
    let rig = Rig::new(rom);
    let entry =
        |(offset, value): (u32, u32)| [&offset.to_le_bytes()[..2], &value.to_le_bytes()].concat();
    let entries = [
        (identity::SCRATCH_OFFSET, 7),
        (otp::VALUE_OFFSET, 1),
        (otp::PROGRAM_OFFSET, 0xF05E_0001),
        (boot::REBOOT_OFFSET, 0xB007_0003),
        (param::WINDOW_OFFSET + 1, 9),
        (param::ACK_BYTES_OFFSET, 8192),
        (param::TRIAL_DEADLINE_OFFSET, 0),
    ];
    rig.fabric.overwrite_flash(
        0,
        SETTINGS_OFFSET,
        &record(b"UEST", 1, 0, &entries.map(entry).concat()),
    );
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::A, FACTORY));
    let read = |offset| rig.card().read_register(offset).unwrap();
    let values =
        [identity::SCRATCH_OFFSET, param::WINDOW_OFFSET, param::ACK_BYTES_OFFSET].map(read);
    assert_eq!((values, rig.fabric.otp(0)[1]), ([0, param::WINDOW_RESET, 8192], 0));
    rig.update(&image(2)).unwrap();
}

fn a_confirmation_that_was_killed_after_its_record_is_no_rollback(rom: Rom) {
    let rig = Rig::new(rom);
    let in_slot_a = [&[1][..], &rig.card().running_image().unwrap().unwrap().sha256].concat();
    rig.flash(&image(2)).unwrap();
    let how = Activation::default().deadline(Duration::from_secs(1));
    let in_slot_b = [&[2][..], &rig.card().activate(&how).unwrap().sha256].concat();
    let page = record(b"UECF", 1, 1, &[in_slot_b, in_slot_a].concat());
    rig.fabric.overwrite_flash(0, CONFIRMATIONS_OFFSET + PAGE_BYTES, &page);
    rig.fabric.run_for(Duration::from_secs(2));
    assert_eq!(rig.card().firmware().unwrap().boot_reason, BootReason::TrialExpired);
    assert_eq!(rig.card().confirm().unwrap().running.slot, Slot::B);
}
