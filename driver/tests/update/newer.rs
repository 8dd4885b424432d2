//! What a later release has left on a card is refused by its version, and is never overwritten.

use std::net::{IpAddr, Ipv4Addr};

use uenic::update::{Refusal, Slot};
use uenic_boot::layout::{CONFIRMATIONS_OFFSET, PAGE_BYTES, SETTINGS_OFFSET, slot_offset};
use uenic_firmware_iface::image::{ImageHeader, ProgramHeader};
use uenic_hwsim::{Model, Shell};
use uenic_regs::{identity, retained};

use crate::journal::record;
use crate::rig::{FACTORY, Rig, Rom, assert_fails, image, public};

on_both_roms![
    the_rom_passes_over_a_newer_journal_and_the_host_refuses_it,
    a_newer_image_is_neither_flashed_nor_booted_nor_overwritten,
];

/// The frozen unsigned image, with 2 as its format and a hash to match.
const NEWER_IMAGE: &[u8] = include_bytes!("image-format-2.img");

fn the_rom_passes_over_a_newer_journal_and_the_host_refuses_it(rom: Rom) {
    let rig = Rig::new(rom);
    rig.fabric.overwrite_flash(0, CONFIRMATIONS_OFFSET + PAGE_BYTES, &record(b"UECF", 2, 5, &[]));
    rig.fabric.overwrite_flash(0, SETTINGS_OFFSET, &record(b"UEST", 3, 0, &[]));
    rig.power_cycle();
    assert_eq!(rig.running(), (Slot::A, FACTORY));
    assert_fails(rig.flash(&image(2)), "a journal in the card's flash has format 2");
    assert_fails(rig.card().confirm(), "a journal in the card's flash has format 2");
    assert_fails(rig.card().parameters(), "a journal in the card's flash has format 3");
    assert_eq!(rig.writes(), 0);
}

fn a_newer_image_is_neither_flashed_nor_booted_nor_overwritten(rom: Rom) {
    let format_at = size_of::<ImageHeader>() + std::mem::offset_of!(ProgramHeader, format);
    assert_eq!(NEWER_IMAGE[format_at], 2);
    let rig = Rig::new(rom);
    rig.assert_refuses(NEWER_IMAGE, Refusal::NewerFormat);
    assert_eq!(rig.smuggle(Slot::B, NEWER_IMAGE), Some(Refusal::NewerFormat));
    assert_fails(rig.flash(&image(2)), "its format is newer than version 1");
    assert!(rig.card().firmware().unwrap().faults()[0].contains("use a newer release"));
    assert!(rig.fabric.flash(0)[slot_offset(Slot::B)..].starts_with(NEWER_IMAGE));
}

/// A card that only tells its versions.
struct LaterCard {
    register_map: u32,
    boot_report: [u8; 4],
}

impl Model for LaterCard {
    fn read32(&mut self, offset: u32, _: &mut Shell<'_>) -> u32 {
        match offset {
            identity::MAGIC_OFFSET => identity::MAGIC_RESET,
            identity::VERSION_OFFSET => self.register_map,
            retained::OFFSET => u32::from_le_bytes(self.boot_report),
            _ => 0,
        }
    }

    fn write32(&mut self, offset: u32, _: u32, _: &mut Shell<'_>) {
        assert_ne!(offset, uenic_regs::otp::PROGRAM_OFFSET, "a write-once word was burnt");
    }

    fn addresses(&self) -> ([u8; 6], IpAddr) {
        ([2; 6], Ipv4Addr::new(192, 0, 2, 1).into())
    }

    fn next_event_ns(&self) -> Option<u64> {
        None
    }

    fn power_on(&mut self, _: &mut Shell<'_>) {}
    fn power_off(&mut self) {}
    fn reset(&mut self, _: &mut Shell<'_>) {}
    fn receive(&mut self, _: Vec<u8>, _: &mut Shell<'_>) {}
    fn step(&mut self, _: &mut Shell<'_>) {}
}

#[test]
fn a_newer_register_map_is_refused() {
    let rig = Rig::new(Rom::Native);
    rig.fabric.replace_card(0, LaterCard { register_map: 2 << 16, boot_report: *b"UBR1" });
    assert_fails(rig.fabric.open(0), "its register map is version 2");
    assert_fails(rig.fabric.manage(0), "its register map is version 2");
}

#[test]
fn a_card_with_a_newer_boot_rom_is_neither_flashed_nor_locked() {
    let rig = Rig::new(Rom::Native);
    // A higher minor version of the map is no obstacle.
    rig.fabric.replace_card(0, LaterCard { register_map: 1 << 16 | 999, boot_report: *b"UBR2" });
    assert_fails(rig.flash(&image(2)), "the card's boot ROM has format 2");
    assert_fails(rig.card().lock(&public(1), None), "the card's boot ROM has format 2");
}
