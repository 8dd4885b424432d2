//! The flash and the write-once storage.

use uenic_regs::{flash, flash_page, keys, otp};

use super::*;
use crate::flash::{ERASE_NS, PAGE_BYTES, PROGRAM_NS, PROTECTED_BYTES, READ_NS, SECTOR_BYTES};
use crate::{FLASH_BYTES, PowerCut};

pub(super) const READ: u32 = 1;
pub(super) const PROGRAM: u32 = 2;
pub(super) const ERASE: u32 = 3;
const BUSY: u32 = 1;
const REFUSED: u32 = 2;
/// A sector that the factory leaves erased.
pub(super) const SPARE: usize = 960 << 10;

pub(super) fn start(world: &mut World, operation: u32, offset: usize) {
    let page = (offset / PAGE_BYTES) as u32;
    world.write32(A, flash::COMMAND_OFFSET, keys::FLASH << 24 | page << 8 | operation);
}

pub(super) fn run(world: &mut World, operation: u32, offset: usize) -> u32 {
    start(world, operation, offset);
    world.run_until(world.now_ns() + ERASE_NS);
    world.read32(A, flash::STATUS_OFFSET)
}

pub(super) fn fill_page(world: &mut World, byte: u8) {
    for offset in (flash_page::OFFSET..).step_by(4).take(PAGE_BYTES / 4) {
        world.write32(A, offset, u32::from_le_bytes([byte; 4]));
    }
}

pub(super) fn burn(world: &mut World, word: u32, bits: u32) {
    world.write32(A, otp::VALUE_OFFSET, bits);
    world.write32(A, otp::PROGRAM_OFFSET, keys::OTP << 16 | word);
}

#[test]
fn programming_only_clears_bits_and_erasing_sets_one_sector() {
    let mut world = World::new(0, 2);
    world.overwrite_flash(A, SPARE - 1, &[0x3C; SECTOR_BYTES + 2]);
    fill_page(&mut world, 0x0F);
    assert_eq!(run(&mut world, PROGRAM, SPARE + PAGE_BYTES), 0);
    assert_eq!(world.flash(A)[SPARE + PAGE_BYTES - 1..][..2], [0x3C, 0x0C]);
    assert_eq!(world.flash(A)[SPARE + 2 * PAGE_BYTES - 1..][..2], [0x0C, 0x3C]);
    run(&mut world, READ, SPARE + PAGE_BYTES);
    assert_eq!(world.read32(A, flash_page::OFFSET + 252), 0x0C0C_0C0C);

    run(&mut world, ERASE, SPARE + 5 * PAGE_BYTES);
    let expected = [&[0x3C][..], &[0xFF; SECTOR_BYTES], &[0x3C]].concat();
    assert_eq!(world.flash(A)[SPARE - 1..][..SECTOR_BYTES + 2], expected);
    assert!(world.flash(B) == CardSpec::default().flash(), "the other card's flash changed");
}

#[test]
fn protected_and_missing_pages_are_refused() {
    let mut world = World::new(0, 1);
    let before = world.flash(A);
    for operation in [PROGRAM, ERASE] {
        for offset in [0, PROTECTED_BYTES - PAGE_BYTES, FLASH_BYTES, 0xFFFF * PAGE_BYTES] {
            assert_eq!(run(&mut world, operation, offset), REFUSED, "{operation} at {offset}");
        }
    }
    assert_eq!([run(&mut world, READ, FLASH_BYTES), run(&mut world, READ, 0)], [REFUSED, 0]);
    world.write32(A, flash::COMMAND_OFFSET, ((PROTECTED_BYTES / PAGE_BYTES) as u32) << 8 | ERASE);
    assert_eq!(world.read32(A, flash::STATUS_OFFSET), 0, "a command without its key was taken");
    assert!(world.flash(A) == before);
    assert_eq!(run(&mut world, ERASE, PROTECTED_BYTES), 0);
}

#[test]
fn a_busy_flash_ignores_commands_its_page_and_a_reset() {
    for (operation, busy_ns) in [(READ, READ_NS), (PROGRAM, PROGRAM_NS), (ERASE, ERASE_NS)] {
        let mut world = World::new(0, 1);
        fill_page(&mut world, 0xFF);
        start(&mut world, operation, SPARE);
        fill_page(&mut world, 0x11);
        start(&mut world, ERASE, PROTECTED_BYTES);
        world.reset(A);
        let state = |world: &mut World| {
            [flash::STATUS_OFFSET, flash_page::OFFSET].map(|offset| world.read32(A, offset))
        };
        world.run_until(busy_ns - 1);
        assert_eq!(state(&mut world), [BUSY, 0]);
        world.run_until(busy_ns);
        assert_eq!(state(&mut world), [0, u32::MAX]);
        assert!(world.flash(A) == CardSpec::default().flash());
    }
}

#[test]
fn a_power_cut_stops_its_operation_before_after_or_midway() {
    let outcome = |seed, cut| {
        let mut world = World::new(seed, 1);
        world.cut_power_at(A, 2, cut);
        fill_page(&mut world, 0x0F);
        assert_eq!(run(&mut world, PROGRAM, SPARE + SECTOR_BYTES), 0);
        assert_eq!(run(&mut world, READ, SPARE + SECTOR_BYTES), 0);
        assert_eq!(run(&mut world, PROGRAM, SPARE), u32::MAX);
        world.revive(A);
        assert_eq!(run(&mut world, ERASE, SPARE + SECTOR_BYTES), 0);
        let operations = world.flash_operations(A);
        assert_eq!((operations.programs, operations.erases), (2, 1));
        world.flash(A)[SPARE..][..PAGE_BYTES].to_vec()
    };
    assert_eq!(outcome(0, PowerCut::Before), [0xFF; PAGE_BYTES]);
    assert_eq!(outcome(0, PowerCut::After), [0x0F; PAGE_BYTES]);
    let torn: Vec<_> = (0..10).map(|seed| outcome(seed, PowerCut::Torn)).collect();
    assert_eq!(torn[3], outcome(3, PowerCut::Torn));
    assert!(torn.iter().flatten().all(|byte| byte & 0x0F == 0x0F), "a bit changed that should not");
    assert!(torn.iter().flatten().any(|byte| ![0x0F, 0xFF].contains(byte)));
    assert!(torn.iter().any(|page| page[0] == 0x0F && page[PAGE_BYTES - 1] == 0xFF));
}

#[test]
fn a_kill_tears_an_erase() {
    let mut world = World::new(0, 1);
    world.overwrite_flash(A, SPARE, &[0; SECTOR_BYTES]);
    start(&mut world, ERASE, SPARE);
    world.kill(A);
    world.run_until(2 * ERASE_NS);
    let set: u32 = world.flash(A)[SPARE..][..SECTOR_BYTES].iter().map(|b| b.count_ones()).sum();
    assert!((1..8 * SECTOR_BYTES as u32).contains(&set), "{set} bits are set");
}

#[test]
fn write_once_bits_are_only_set_and_not_by_the_host_once_locked() {
    let mut world = World::new(0, 1);
    for (word, bits) in [(0, 0xF0), (63, 0b011), (63, 0b110), (1, 1), (63, 0xF0), (1, 2)] {
        burn(&mut world, word, bits);
    }
    world.revive(A);
    let words = [0, 1, 63].map(|word| world.read32(A, uenic_regs::otp_words::OFFSET + 4 * word));
    assert_eq!(words, [1, 1, 0b111]);
}

#[test]
fn a_card_vanishes_after_so_many_accesses() {
    let mut world = World::new(0, 1);
    world.vanish_after(A, 2);
    world.write32(A, flash_page::OFFSET, 7);
    assert_eq!([(); 3].map(|()| world.read32(A, flash_page::OFFSET)), [7, u32::MAX, u32::MAX]);
    world.revive(A);
    assert!(![7, u32::MAX].contains(&world.read32(A, flash_page::OFFSET)));
}
