//! A card that is kept in a directory.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use tempfile::TempDir;
use uenic_boot::layout::slot_offset;
use uenic_firmware::iface::image::Slot;
use uenic_regs::local::system;
use uenic_regs::{boot, identity, keys, port};

use super::booting::*;
use super::program::{Program, notes};
use super::storage::{PROGRAM, SPARE, burn, fill_page, run, start};
use super::*;
use crate::FLASH_BYTES;
use crate::bar::NS_PER_MS;

const DAY_NS: u64 = 86_400_000 * NS_PER_MS;

fn open(directory: &TempDir, later_ns: u64) -> World {
    World::kept_at(directory.path(), 0, 20_000 * DAY_NS + later_ns).unwrap()
}

/// What a process leaves that is killed now.
fn as_if_killed(directory: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

#[test]
fn each_change_is_kept_at_once_and_only_storage_outlasts_a_power_cycle() {
    let directory = TempDir::new().unwrap();
    let mut world = open(&directory, 0);
    world.write32(A, identity::SCRATCH_OFFSET, 5);
    world.write32(A, port::VLAN_OFFSET, 6);
    burn(&mut world, 60, 7);
    fill_page(&mut world, 8);
    run(&mut world, PROGRAM, SPARE);
    start_trial(&mut world, &newer_image());

    let copy = as_if_killed(&directory);
    let kept = |mut world: World| {
        let registers = [identity::SCRATCH_OFFSET, port::VLAN_OFFSET, boot::STATE_OFFSET];
        (registers.map(|at| world.read32(A, at)), world.otp(A)[60], world.flash(A)[SPARE])
    };
    assert_eq!(kept(open(&copy, 0)), ([0, 6, ON_TRIAL_IN_SLOT_B], 7, 8));
    fs::remove_file(copy.path().join("power.bin")).unwrap();
    assert_eq!(kept(open(&copy, 0)), ([0, 0, IN_SLOT_A], 7, 8));
}

#[test]
fn a_flash_operation_and_a_reboot_go_on_after_the_process_has_left() {
    let directory = TempDir::new().unwrap();
    let mut world = open(&directory, 0);
    fill_page(&mut world, 8);
    start(&mut world, PROGRAM, SPARE);
    world.write32(A, boot::REBOOT_OFFSET, keys::REBOOT << 16 | 3);
    drop(world);
    let mut world = open(&directory, 0);
    assert_eq!((world.flash(A)[SPARE], last_boot(&mut world)), (8, [3, 1, 1]));
}

#[test]
fn a_trial_follows_the_wall_clock_between_processes() {
    let directory = TempDir::new().unwrap();
    start_trial(&mut open(&directory, 0), &newer_image());
    assert_eq!(open(&directory, 200 * NS_PER_MS).read32(A, boot::TRIAL_LEFT_OFFSET), 300);
    // A clock that was set back gives the trial no more time.
    assert_eq!(open(&directory, 0).read32(A, boot::TRIAL_LEFT_OFFSET), 300);
    let mut world = open(&directory, 400 * DAY_NS);
    assert_eq!(last_boot(&mut world), [IN_SLOT_A, 2, 2]);
    assert!(world.now_ns() > 400 * DAY_NS);
}

#[test]
fn the_loaded_program_is_kept_and_goes_on_unattended() {
    let directory = TempDir::new().unwrap();
    let mut world = open(&directory, 0);
    start_trial(&mut world, &Program::default().note(system::TIME_LOW_ADDRESS).image());
    world.overwrite_flash(A, slot_offset(Slot::B), &[0; 256]);
    drop(world);
    let mut world = open(&directory, NS_PER_MS);
    assert_ne!(notes(&mut world, A), [0]);
    assert_eq!(last_boot(&mut world), [ON_TRIAL_IN_SLOT_B, 1, 1]);
    drop(world);
    assert_eq!(last_boot(&mut open(&directory, DAY_NS)), [IN_SLOT_A, 3, 2]);
}

#[test]
fn one_world_has_the_card_at_a_time() {
    let directory = TempDir::new().unwrap();
    let world = open(&directory, 0);
    let second = || World::kept_in(directory.path(), 0).err().map(|error| error.kind);
    assert_eq!(second(), Some(ErrorKind::ResourceBusy));
    drop(world);
    assert_eq!(second(), None);
}

#[test]
fn a_damaged_file_is_a_loss_of_power_a_damaged_flash_or_an_error_that_names_it() {
    let original = TempDir::new().unwrap();
    start_trial(&mut open(&original, 0), &newer_image());
    let damages: [fn(&Path); 6] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, [&fs::read(path).unwrap()[1..], &[7]].concat()).unwrap(),
        |path| fs::write(path, vec![0; 2 * FLASH_BYTES]).unwrap(),
        |path| fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap(),
        |path| {
            fs::remove_file(path).unwrap();
            rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
        },
    ];
    let (trial, fresh) = (Some(ON_TRIAL_IN_SLOT_B), Some(IN_SLOT_A));
    for (name, states) in [
        ("uenic-card", [None; 6]),
        ("flash.bin", [trial, trial, trial, None, None, None]),
        ("otp.bin", [trial, None, trial, None, None, None]),
        ("power.bin", [fresh, fresh, fresh, fresh, None, None]),
        (".lock", [trial, trial, trial, trial, None, None]),
    ] {
        for (index, (damage, expected)) in damages.iter().zip(states).enumerate() {
            let directory = as_if_killed(&original);
            if name == ".lock" {
                fs::write(directory.path().join(name), "some text").unwrap();
            }
            damage(&directory.path().join(name));
            let state = World::kept_at(directory.path(), 0, 0)
                .inspect_err(|error| assert!(error.cause.contains(name), "{error}"))
                .map(|mut world| world.read32(A, boot::STATE_OFFSET));
            assert_eq!(state.ok(), expected, "{name}, damage {index}");
        }
    }
}

#[test]
fn a_card_that_cannot_be_saved_loses_its_power() {
    let directory = TempDir::new().unwrap();
    let mut world = open(&directory, 0);
    drop(directory);
    world.write32(A, port::VLAN_OFFSET, 6);
    assert_eq!(world.read32(A, port::VLAN_OFFSET), u32::MAX);
}
