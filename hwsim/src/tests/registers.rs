use uenic_regs::{REGISTERS, admin, doorbell, flash_page, identity, otp_words, port, retained};

use super::*;
use crate::bar::word_in;
use crate::card::RESET_NS;
use crate::{BAR_BYTES, Live};

fn snapshot(world: &mut World) -> Vec<u32> {
    (0..BAR_BYTES).step_by(4).map(|offset| world.read32(A, offset)).collect()
}

/// Writes `value` to every register that only stores it.
fn fill(world: &mut World, value: u32) {
    for register in REGISTERS.iter().filter(|register| register.readable != 0) {
        world.write32(A, register.offset, value);
    }
}

#[test]
fn a_new_card_says_what_it_is() {
    let mut world = World::new(0, 2);
    for (offset, expected) in [
        (identity::MAGIC_OFFSET, u32::from_be_bytes(*b"UENC")),
        (identity::VERSION_OFFSET, 1 << 16 | 1),
        (identity::BOARD_OFFSET, 1),
        (identity::CAPABILITIES_OFFSET, 0xF10),
        (control::STATUS_OFFSET, (STATUS::READY::SET + STATUS::LINK_UP::SET).value),
        (control::INTERFACE_OFFSET, 1 << 16),
        (port::MAC_HIGH_OFFSET, 0x0200),
        (port::IPV4_OFFSET, u32::from_be_bytes([192, 0, 2, 2])),
        (port::LINK_OFFSET, 24 << 16 | 9000),
        (port::SPEED_OFFSET, 100_000),
    ] {
        assert_eq!(world.read32(B, offset), expected, "at {offset:#x}");
    }
    assert_ne!(world.read32(A, port::MAC_LOW_OFFSET), world.read32(B, port::MAC_LOW_OFFSET));
}

#[test]
fn only_writable_bits_change() {
    for value in [u32::MAX, 0, 0xA5A5_5A5A] {
        let mut world = World::new(0, 1);
        let mut expected = snapshot(&mut world);
        for register in REGISTERS {
            let word = &mut expected[register.offset as usize / 4];
            *word = (*word & !register.writable | value & register.writable) & register.readable;
        }
        fill(&mut world, value);
        assert_eq!(snapshot(&mut world), expected);
    }
}

#[test]
fn unmapped_and_unaligned_offsets_read_as_zero_and_ignore_writes() {
    let mut world = World::new(0, 1);
    let before = snapshot(&mut world);
    let is_register = |offset| {
        let memories = [
            (flash_page::OFFSET, flash_page::BYTES),
            (otp_words::OFFSET, otp_words::BYTES),
            (retained::OFFSET, retained::BYTES),
        ];
        REGISTERS.iter().any(|register| register.offset == offset)
            || memories
                .iter()
                .any(|&(start, len_bytes)| word_in(offset, start, len_bytes).is_some())
    };
    for offset in (0..BAR_BYTES + 8).chain([u32::MAX]).filter(|&offset| !is_register(offset)) {
        world.write32(A, offset, u32::MAX);
        assert_eq!(world.read32(A, offset), 0, "at {offset:#x}");
    }
    assert_eq!(snapshot(&mut world), before);
}

#[test]
fn either_reset_restores_all_but_the_sticky_registers() {
    let resets: [fn(&mut World); 2] =
        [|world| world.reset(A), |world| world.write32(A, control::RESET_OFFSET, 1)];
    for reset in resets {
        let mut world = World::new(0, 1);
        // By then the firmware has logged its start, which it does not do twice in a row.
        world.run_until(1);
        let mut expected = snapshot(&mut world);
        fill(&mut world, 0x1234_5678);
        for register in REGISTERS.iter().filter(|register| register.sticky) {
            expected[register.offset as usize / 4] = world.read32(A, register.offset);
        }
        reset(&mut world);
        world.run_until(1 + RESET_NS);
        assert_eq!(snapshot(&mut world), expected);
    }
}

#[test]
fn a_reset_shows_as_resetting_and_then_as_ready() {
    let mut bench = Bench::new();
    bench.world.write32(A, control::RESET_OFFSET, 0);
    assert!(bench.status(A).is_set(STATUS::READY));

    bench.world.write32(A, control::RESET_OFFSET, 1);
    assert!(bench.status(A).matches_all(STATUS::RESETTING::SET + STATUS::READY::CLEAR));
    assert_eq!(bench.world.read32(A, control::INTERFACE_OFFSET), 0);
    assert_eq!(bench.time_of(|bench| bench.status(A).is_set(STATUS::READY)), RESET_NS);
    assert!(!bench.status(A).is_set(STATUS::RESETTING));
}

#[test]
fn a_doorbell_is_one_pending_bit() {
    let mut bench = Bench::new();
    for number in [7, 1023, 7, 1024 + 3, 7] {
        bench.world.write32(A, doorbell::RING_OFFSET, number);
    }
    let take_all = |datapath: &mut Moment<'_>| {
        std::iter::from_fn(|| datapath.take_doorbell()).collect::<Vec<_>>()
    };
    assert_eq!(bench.on(A, take_all), [7, 1023, 3]);
    bench.world.write32(A, doorbell::RING_OFFSET, 7);
    assert_eq!(bench.on(A, take_all), [7]);
}

#[test]
fn the_firmware_sees_the_admin_address() {
    let mut bench = Bench::new();
    bench.world.write32(A, admin::ADDRESS_LOW_OFFSET, 0x89AB_CDEF);
    bench.world.write32(A, admin::ADDRESS_HIGH_OFFSET, 0x0123_4567);
    assert_eq!(bench.on(A, |datapath| datapath.admin_address()), 0x0123_4567_89AB_CDEF);
}

#[test]
fn a_killed_card_reads_as_all_ones_until_it_is_revived_afresh() {
    let mut world = World::new(0, 1);
    let fresh = snapshot(&mut world);
    fill(&mut world, 0x1234_5678);
    world.kill(A);
    world.write32(A, control::RESET_OFFSET, 1);
    world.reset(A);
    world.run_until(SETTLE_NS);
    assert!(snapshot(&mut world).iter().all(|&word| word == u32::MAX));
    world.revive(A);
    assert_eq!(snapshot(&mut world), fresh);
}

#[test]
fn a_live_card_works_while_nobody_calls_it() {
    use rustix::event::{PollFd, PollFlags, Timespec};

    let mut bench = Bench::new();
    let eventfd = bench.bind(A, 0);
    bench.world.set_dma_delay(A, 1, 2_000_000);
    let live = Live::start(bench.world);
    for _ in 0..3 {
        live.with(|world| {
            world.change(A, |card, now_ns, fabric| {
                Moment { now_ns, hardware: &mut card.hardware, fabric }.interrupt(0);
            });
        });
        let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
        rustix::event::poll(&mut [PollFd::new(&eventfd, PollFlags::IN)], Some(&patience)).unwrap();
        assert!(has_fired(&eventfd));
    }
    assert!(live.now_ns() >= 6_000_000, "the world ran ahead of the wall clock");

    let clone = live.clone();
    drop(live);
    assert_eq!(Arc::strong_count(&bench.memory), 5);
    drop(clone);
    assert_eq!(Arc::strong_count(&bench.memory), 2, "the world outlived its last handle");
}

#[test]
fn a_bad_tap_name_is_refused_before_the_kernel_is_asked() {
    let live = Live::start(World::new(0, 1));
    for name in ["", "sixteen-letters!", "a b", "a/b", "tap%d", "..", "a\0b"] {
        let error = live.attach_tap(name).unwrap_err();
        assert_eq!(error.kind, std::io::ErrorKind::InvalidInput, "{name:?}");
    }
}
