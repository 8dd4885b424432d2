//! One card, and images for it.

use std::fmt::Debug;
use std::ops::ControlFlow;

use uenic::manage::Manager;
use uenic::sim::Fabric;
use uenic::update::{Activation, FlashPlan, Key, Refusal, Running, Slot, UpdateError, Version};
use uenic::{Error, Result};
use uenic_boot::layout::slot_offset;
use uenic_boot::make::{self, Options, SigningKey};
use uenic_firmware_iface::image::ProgramHeader;
use uenic_regs::boot::{REBOOT, REBOOT_OFFSET};
use zerocopy::IntoBytes;

/// The major version of a new card's image.
pub const FACTORY: u8 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Rom {
    Native,
    RiscV,
}

/// A file that `cargo xtask firmware --with-test-images` leaves.
pub fn built(name: &str) -> Vec<u8> {
    let directory = std::env::var("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    std::fs::read(format!("{directory}/{name}")).unwrap()
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut random = oorandom::Rand32::new(seed);
    (0..len).map(|_| random.rand_u32() as u8).collect()
}

pub fn header(major: u8) -> ProgramHeader {
    make::native_program(Version::new(major, 0, 0))
}

pub fn image_of(header: ProgramHeader, filler_bytes: usize, security_counter: u32) -> Vec<u8> {
    let program = [header.as_bytes(), &noise(header.version.get().into(), filler_bytes)].concat();
    make::image(&program, &Options { security_counter, ..Options::default() }).unwrap()
}

/// An unsigned image of the native firmware, which takes two sectors.
pub fn image(major: u8) -> Vec<u8> {
    image_of(header(major), 4500, 0)
}

pub fn key(number: u8) -> SigningKey {
    SigningKey::from_bytes(&[number; 32])
}

pub fn public(number: u8) -> Key {
    make::public_key(&key(number))
}

pub fn signed(major: u8, counter: u32, by: u8) -> Vec<u8> {
    make::sign(&image_of(header(major), 4500, counter), &key(by), None).unwrap()
}

#[track_caller]
pub fn assert_fails(outcome: Result<impl Debug>, saying: &str) {
    let error = outcome.expect_err(saying).to_string();
    assert!(error.contains(saying), "{error}");
}

pub struct Rig {
    pub fabric: Fabric,
}

impl Rig {
    pub fn new(rom: Rom) -> Self {
        Self::seeded(rom, 0)
    }

    pub fn seeded(rom: Rom, seed: u64) -> Self {
        let builder = Fabric::builder().seed(seed).cards(1).firmware(image(FACTORY));
        let builder = if rom == Rom::RiscV { builder.rom(built("rom.bin")) } else { builder };
        Self { fabric: builder.build().unwrap() }
    }

    /// It runs version 2, with counter 2, from slot B, and is locked to key 1.
    pub fn locked(rom: Rom, spare: Option<u8>) -> Self {
        let rig = Self::new(rom);
        rig.update(&signed(2, 2, 1)).unwrap();
        rig.card().lock(&public(1), spare.map(public).as_ref()).unwrap();
        rig
    }

    /// Opens the card anew, as each command does.
    pub fn card(&self) -> Manager {
        self.fabric.manage(0).unwrap()
    }

    pub fn flash(&self, image: &[u8]) -> Result<FlashPlan> {
        self.fabric.manage(0)?.flash(image, |_| ControlFlow::Continue(()))
    }

    pub fn activate(&self) -> Result<Running> {
        self.fabric.manage(0)?.activate(&Activation::default())
    }

    pub fn update(&self, image: &[u8]) -> Result<()> {
        self.flash(image)?;
        self.activate()?;
        self.fabric.manage(0)?.confirm().map(drop)
    }

    pub fn power_cycle(&self) {
        self.fabric.kill(0);
        self.fabric.revive(0);
    }

    /// The slot and the major version.
    pub fn running(&self) -> (Slot, u8) {
        let running = self.card().running_image().unwrap().expect("an image");
        (running.slot, running.version.major)
    }

    /// Programs and erases so far.
    pub fn writes(&self) -> u64 {
        let operations = self.fabric.flash_operations(0);
        operations.programs + operations.erases
    }

    #[track_caller]
    pub fn assert_refuses(&self, image: &[u8], expected: Refusal) {
        let before = self.writes();
        match self.flash(image) {
            Err(Error::Update(UpdateError::Refused { reason, .. })) => assert_eq!(reason, expected),
            other => panic!("expected {expected:?}, and got {other:?}"),
        }
        assert_eq!(self.writes(), before);
    }

    /// Puts `image` in `slot` and has the boot ROM try it, with none of the driver's checks.
    pub fn smuggle(&self, slot: Slot, image: &[u8]) -> Option<Refusal> {
        self.fabric.overwrite_flash(0, slot_offset(slot), image);
        let card = self.card();
        card.running_image().unwrap();
        let request = REBOOT::SLOT.val(slot as u32) + REBOOT::KEY.val(uenic_regs::keys::REBOOT);
        card.write_register(REBOOT_OFFSET, request.value, false).unwrap();
        let refused = card.firmware().unwrap().refused_at_boot;
        refused.iter().find(|&&(refused, _)| refused == slot).map(|&(_, refusal)| refusal)
    }
}
