//! A card's directory as the first release left it, which every later release must open whole.
//!
//! The card is locked to key 1, with key 2 as its spare. It confirmed 1.2.3 in slot B, stored its
//! settings twice, lost power, counted three frames and crashed. Now it has 1.3.0, which the spare
//! signed, on trial in slot A. Key `n` is the Ed25519 key whose 32 secret bytes are all `n`.

use std::fs;
use std::io::ErrorKind;

use tempfile::TempDir;
use uenic_boot::make::{SigningKey, public_key};
use uenic_boot::{Image, KeyRole, Otp};
use uenic_firmware::iface::image::{BootReport, Choice, Slot};
use uenic_firmware::iface::log::{self, Event};
use uenic_firmware::iface::retained::{self, CRASH_OFFSET, Crash, CrashKind};
use uenic_regs::{boot, keys, param, port};
use zerocopy::{FromBytes, IntoBytes};

use super::*;
use crate::FLASH_BYTES;
use crate::card::NATIVE_BOOT_NS;

const FILES: [(&str, &[u8]); 3] = [
    ("uenic-card", include_bytes!("card-1/uenic-card")),
    ("otp.bin", include_bytes!("card-1/otp.bin")),
    ("power.bin", include_bytes!("card-1/power.bin")),
];
/// The parts of `flash.bin` that are not erased.
const FLASH: [(usize, &[u8]); 5] = [
    (0x00000, include_bytes!("card-1/flash-00000.bin")),
    (0x40000, include_bytes!("card-1/flash-40000.bin")),
    (0x80000, include_bytes!("card-1/flash-80000.bin")),
    (0xC0000, include_bytes!("card-1/flash-c0000.bin")),
    (0xC2000, include_bytes!("card-1/flash-c2000.bin")),
];
/// When the directory was made.
const UNIX_NS: u64 = 1_728_000_000_000_000_000;

fn flash() -> Vec<u8> {
    let mut flash = vec![0xFF; FLASH_BYTES];
    for (offset, bytes) in FLASH {
        flash[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    flash
}

fn directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, bytes) in FILES.into_iter().chain([("flash.bin", &flash()[..])]) {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    directory
}

fn open(directory: &TempDir) -> World {
    World::kept_at(directory.path(), 0, UNIX_NS).unwrap()
}

fn retained_of(world: &mut World) -> retained::Memory {
    std::array::from_fn(|word| world.read32(A, uenic_regs::retained::OFFSET + 4 * word as u32))
}

fn running(world: &mut World) -> (Slot, Choice, String) {
    world.run_until(world.now_ns() + NATIVE_BOOT_NS);
    let report = BootReport::read(&retained_of(world)).unwrap();
    (report.slot().unwrap(), report.choice().unwrap(), report.version().to_string())
}

fn power_cycle(world: &mut World) -> (Slot, Choice, String) {
    world.kill(A);
    world.revive(A);
    running(world)
}

#[test]
fn the_sample_is_the_one_that_was_released() {
    let all: Vec<_> = FILES
        .map(|(_, bytes)| bytes)
        .into_iter()
        .chain([&flash()[..]])
        .flatten()
        .copied()
        .collect();
    assert_eq!(crc_fast::crc32_iscsi(&all), 0x7DA3_7A9A, "add a new sample, and leave this one");
}

#[test]
fn its_trial_goes_on_and_confirming_it_burns_the_word_that_was_staged() {
    let directory = directory();
    let mut world = open(&directory);
    assert_eq!(running(&mut world), (Slot::A, Choice::Trial, "1.3.0".into()));
    assert!((119_000..=120_000).contains(&world.read32(A, boot::TRIAL_LEFT_OFFSET)));
    assert_eq!(world.read32(A, param::ACK_BYTES_OFFSET), 8192);
    world.write32(A, boot::CONFIRM_OFFSET, keys::CONFIRM << 16);
    let otp = Otp(world.otp(A));
    assert_eq!((otp.counter(), otp.is_first_key_retired()), (5, true));
}

#[test]
fn its_crash_record_log_and_counters_can_be_read() {
    let directory = directory();
    let memory = retained_of(&mut open(&directory));
    let (crash, _) = Crash::read_from_prefix(&memory.as_bytes()[CRASH_OFFSET..]).unwrap();
    assert_eq!(crash.kind.get(), CrashKind::Panic as u32);
    assert!(crash.message.starts_with(b"the simulator crashed it\0"));
    assert_eq!(crash.sha256, Image::parse(FLASH[2].1).unwrap().sha256);

    use Event::{Booting, Crashed, Launched, Started};
    let records: Vec<_> = log::records(&memory).collect();
    let codes: Vec<_> = records.iter().map(|record| record.code).take(6).collect();
    let events = [Booting, Launched, Started, Crashed, Booting, Launched];
    assert_eq!(codes, events.map(|event| event as u32));
    assert_eq!(records[5].arguments, [Slot::A as u32, 0x0103_0000, 120_000, 0]);
    assert_eq!(records[3].time_ns, crash.time_ns.get());
    let counters = retained::saved_counters(&memory);
    assert_eq!((counters.rx_pkts, counters.rx_bytes), (3, 180));
}

#[test]
fn it_is_locked_to_its_keys_and_its_counter() {
    let directory = directory();
    let otp = Otp(open(&directory).otp(A));
    let key = |number| Some(public_key(&SigningKey::from_bytes(&[number; 32])));
    assert_eq!([KeyRole::First, KeyRole::Spare].map(|role| otp.key(role)), [key(1), key(2)]);
    assert_eq!((otp.board(), otp.is_locked(), otp.is_first_key_retired()), (1, true, false));
    assert_eq!((otp.counter(), otp.raises_left()), (2, 29));
}

#[test]
fn at_power_on_it_boots_its_confirmed_image_with_its_newest_settings() {
    let directory = directory();
    let mut world = open(&directory);
    assert_eq!(power_cycle(&mut world), (Slot::B, Choice::Confirmed, "1.2.3+4".into()));
    let settings = [param::WINDOW_OFFSET, port::GATEWAY_OFFSET].map(|at| world.read32(A, at));
    assert_eq!(settings, [65536, 0xC000_02FE]);
    assert!(world.flash(A) == flash());

    // The image before it was the factory's, of which the recovery slot has a copy.
    world.overwrite_flash(A, FLASH[2].0, &[0; 4]);
    world.overwrite_flash(A, FLASH[1].0, FLASH[0].1);
    assert_eq!(power_cycle(&mut world), (Slot::Recovery, Choice::Recovery, "0.1.0".into()));
    world.overwrite_otp(A, uenic_boot::make::factory_otp(1));
    assert_eq!(power_cycle(&mut world), (Slot::A, Choice::Previous, "0.1.0".into()));
}

#[test]
fn a_newer_directory_is_refused_by_its_version_and_left_as_it_is() {
    let directory = TempDir::new().unwrap();
    let files = [("uenic-card", "uenic simulated card, format 2\nmore\n"), ("flash.bin", "short")];
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    let error = World::kept_in(directory.path(), 0).err().unwrap();
    assert_eq!(error.kind, ErrorKind::InvalidData);
    assert!(error.cause.contains("format 2, which is newer"), "{error}");
    for (name, text) in files {
        assert_eq!(fs::read_to_string(directory.path().join(name)).unwrap(), text);
    }
    assert!(!directory.path().join("otp.bin").exists());
}
