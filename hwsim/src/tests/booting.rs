//! Reboots and trials.

use uenic_boot::layout::slot_offset;
use uenic_boot::make;
use uenic_firmware::iface::image::{Slot, Version};
use uenic_firmware::iface::retained::saved_counters;
use uenic_regs::boot::{self, CAUSE};
use uenic_regs::{keys, param, port};

use super::program::Program;
use super::*;
use crate::FLASH_BYTES;
use crate::bar::NS_PER_MS;
use crate::card::{NATIVE_BOOT_NS, RESET_NS};

pub(super) const TRIAL_NS: u64 = 500 * NS_PER_MS;
pub(super) const IN_SLOT_A: u32 = 1;
pub(super) const ON_TRIAL_IN_SLOT_B: u32 = 1 << 2 | 2;

pub(super) fn newer_image() -> Vec<u8> {
    make::native_image(Version::from_packed(9 << 24))
}

pub(super) fn start_trial(world: &mut World, image: &[u8]) {
    world.overwrite_flash(A, slot_offset(Slot::B), image);
    world.write32(A, param::TRIAL_DEADLINE_OFFSET, (TRIAL_NS / NS_PER_MS) as u32);
    world.write32(A, boot::REBOOT_OFFSET, keys::REBOOT << 16 | Slot::B as u32);
    assert_ne!(world.read32(A, control::STATUS_OFFSET) & STATUS::BOOTING::SET.value, 0);
    world.run_until(world.now_ns() + NATIVE_BOOT_NS);
    assert_eq!(world.read32(A, boot::STATE_OFFSET), ON_TRIAL_IN_SLOT_B);
}

/// `STATE`, and the reason and the count of `CAUSE`.
pub(super) fn last_boot(world: &mut World) -> [u32; 3] {
    let cause = world.read32(A, boot::CAUSE_OFFSET);
    [world.read32(A, boot::STATE_OFFSET), CAUSE::REASON.read(cause), CAUSE::COUNT.read(cause)]
}

#[test]
fn a_trial_outlasts_a_reset_and_ends_at_its_deadline() {
    let mut world = World::new(0, 1);
    start_trial(&mut world, &newer_image());
    let deadline_ns = world.now_ns() + TRIAL_NS;
    world.run_until(deadline_ns - 3 * NS_PER_MS);
    world.reset(A);
    world.write32(A, boot::CONFIRM_OFFSET, 1 << 16);
    world.write32(A, boot::REBOOT_OFFSET, 1 << 16);
    assert_eq!(world.read32(A, boot::TRIAL_LEFT_OFFSET), 3);
    world.run_until(deadline_ns - 1);
    assert_eq!(last_boot(&mut world), [ON_TRIAL_IN_SLOT_B, 1, 1]);
    world.run_until(deadline_ns + NATIVE_BOOT_NS);
    assert_eq!(last_boot(&mut world), [IN_SLOT_A, 2, 2]);
    assert_eq!(world.read32(A, boot::TRIAL_LEFT_OFFSET), 0);
}

#[test]
fn a_stop_or_a_loss_of_power_ends_a_trial() {
    let mut world = World::new(0, 1);
    start_trial(&mut world, &Program::default().image());
    world.run_until(TRIAL_NS / 10);
    assert_eq!((last_boot(&mut world), stop_cause(&mut world)), ([IN_SLOT_A, 3, 2], 2));

    start_trial(&mut world, &newer_image());
    world.revive(A);
    world.run_until(2 * TRIAL_NS);
    assert_eq!((last_boot(&mut world), stop_cause(&mut world)), ([IN_SLOT_A, 0, 0], 0));
}

#[test]
fn confirming_ends_a_trial_and_only_then_programs_the_staged_word() {
    let mut world = World::new(0, 1);
    let confirm_staging = |world: &mut World, bits| {
        world.change(A, |card, _, _| {
            (card.hardware.trial.staged_word, card.hardware.trial.staged_bits) = (40, bits);
        });
        world.write32(A, boot::CONFIRM_OFFSET, keys::CONFIRM << 16);
    };
    confirm_staging(&mut world, 1);
    start_trial(&mut world, &newer_image());
    storage::burn(&mut world, 1, 1);
    confirm_staging(&mut world, 2);
    world.run_until(2 * TRIAL_NS);
    assert_eq!((last_boot(&mut world), world.otp(A)[40]), ([Slot::B as u32, 1, 1], 2));
}

#[test]
fn a_card_with_no_image_stays_stopped_and_its_flash_works() {
    let mut world = World::new(0, 1);
    world.overwrite_flash(A, 0, &vec![0xA5; FLASH_BYTES]);
    world.revive(A);
    world.reset(A);
    world.run_until(SETTLE_NS);
    let stopped = (STATUS::STOPPED::SET + STATUS::LINK_UP::SET).value;
    assert_eq!(world.read32(A, control::STATUS_OFFSET), stopped);
    assert_eq!(storage::run(&mut world, storage::ERASE, slot_offset(Slot::B)), 0);
    start_trial(&mut world, &newer_image());
}

#[test]
fn counters_outlast_resets_and_reboots_but_not_the_power() {
    let mut bench = Bench::new();
    bench.world.revive(A);
    let mut counted_after = |act: fn(&mut World)| {
        bench.deliver(A, b"no packet of any protocol");
        bench.world.reset(A);
        bench.run_for(RESET_NS);
        act(&mut bench.world);
        bench.run_for(SETTLE_NS);
        let counters = bench.on(A, |datapath| saved_counters(datapath.retained()));
        counters.iter().map(|(_, count)| count).max().unwrap()
    };
    let once = counted_after(|world| world.write32(A, boot::REBOOT_OFFSET, keys::REBOOT << 16));
    assert_ne!(once, 0);
    assert_eq!(counted_after(|_| {}), 2 * once);
    assert_eq!(counted_after(|world| world.revive(A)), 0);
}

#[test]
fn the_subnet_widens_to_hold_every_card() {
    for (cards, prefix_len) in [(254, 24), (255, 23), (510, 23), (511, 21)] {
        let port = crate::registers::Registers::at_power_on(CardId(cards - 1), cards, false).port();
        assert_eq!(port.prefix_len, prefix_len, "{cards} cards");
    }
    let mut world = World::new(0, 257);
    assert_eq!(world.read32(CardId(256), port::IPV4_OFFSET).to_be_bytes(), [192, 0, 3, 1]);
}
