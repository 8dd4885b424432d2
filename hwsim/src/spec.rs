//! How a card leaves the factory.

use std::sync::{Arc, LazyLock};

use uenic_boot::{Image, Policy, make};
use uenic_firmware::Profile;
use uenic_firmware::iface::Doorbell;
use uenic_firmware::iface::image::Refusal;
use uenic_regs::local::{ram, rom};
use uenic_regs::otp_words;
use zerocopy::IntoBytes;

use crate::flash::Cells;

const DEFAULT_MEMORY_BYTES: u32 = 512 << 10;
const MIN_MEMORY_BYTES: u32 = 64 << 10;

/// The words of a card's write-once storage.
pub type Otp = [u32; otp_words::BYTES as usize / 4];

/// Why a card cannot be made as asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// The size of its memory.
    #[error(
        "a card cannot have {0} bytes of memory; ask for a multiple of 4 KiB from 64 KiB to 1 MiB"
    )]
    Memory(u32),
    /// The number of its endpoints.
    #[error("a card has 1 to {most} endpoints, not {0}", most = Doorbell::SLOTS)]
    Endpoints(usize),
    /// The size of its boot ROM.
    #[error(
        "a boot ROM has 1 to 65536 bytes, but this has {0}; use the rom.bin of `cargo xtask firmware`"
    )]
    Rom(usize),
    /// Its boot ROM would refuse the image, for this reason.
    #[error("the boot ROM would refuse the image, as {0}; {remedy}", remedy = remedy_for(*.0))]
    Image(Refusal),
    /// The size of its small tables.
    #[error("small tables cannot have {0} contexts; ask for 2 to 64")]
    Contexts(u16),
}

fn remedy_for(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::TooLittleMemory => "give the card more memory",
        Refusal::NewerFormat => "use a newer release of uenic",
        _ => "`cargo xtask firmware` builds one",
    }
}

/// A card's memory size, boot ROM, flash and write-once storage. Clones share the flash's sectors.
#[derive(Clone, Debug)]
pub struct CardSpec {
    pub(crate) memory_bytes: u32,
    pub(crate) endpoints: u16,
    pub(crate) rom: Option<Arc<[u32]>>,
    pub(crate) cells: Cells,
    pub(crate) otp: Otp,
    pub(crate) is_ipv6: bool,
    pub(crate) has_cipher: bool,
    pub(crate) few_contexts: Option<u16>,
    pub(crate) starts_near_wraps: bool,
}

impl Default for CardSpec {
    /// 512 KiB of memory, and the native builds of the boot ROM and the firmware.
    fn default() -> Self {
        static FACTORY: LazyLock<Cells> = LazyLock::new(|| {
            factory_cells(&make::factory_image()).expect("the factory's image is an image")
        });
        let otp = make::factory_otp(make::SIMULATOR_BOARD);
        Self {
            memory_bytes: DEFAULT_MEMORY_BYTES,
            endpoints: Profile::CARD.endpoints,
            rom: None,
            cells: FACTORY.clone(),
            otp,
            is_ipv6: false,
            has_cipher: true,
            few_contexts: None,
            starts_near_wraps: false,
        }
    }
}

impl CardSpec {
    /// With this much memory for its core.
    pub fn with_memory(self, memory_bytes: u32) -> Result<Self, SpecError> {
        let is_possible = (MIN_MEMORY_BYTES..=ram::BYTES).contains(&memory_bytes)
            && memory_bytes.is_multiple_of(4 << 10);
        is_possible.then_some(Self { memory_bytes, ..self }).ok_or(SpecError::Memory(memory_bytes))
    }

    /// With room for this many endpoints while it runs the native firmware.
    pub fn with_endpoints(self, endpoints: usize) -> Result<Self, SpecError> {
        let spec = Self { endpoints: endpoints as u16, ..self };
        (1..=Doorbell::SLOTS)
            .contains(&endpoints)
            .then_some(spec)
            .ok_or(SpecError::Endpoints(endpoints))
    }

    /// With an IPv6 address at power-on, in place of an IPv4 one.
    pub fn with_ipv6(self) -> Self {
        Self { is_ipv6: true, ..self }
    }

    /// With a datapath that cannot encrypt, as that of the RTL cannot.
    pub fn without_encryption(self) -> Self {
        Self { has_cipher: false, ..self }
    }

    /// With a native firmware that has the tables of the image in 256 KiB, but only this many
    /// contexts in each role.
    pub fn with_small_tables(self, contexts: u16) -> Result<Self, SpecError> {
        let small = Self { few_contexts: Some(contexts), ..self };
        (2..=64).contains(&contexts).then_some(small).ok_or(SpecError::Contexts(contexts))
    }

    /// With a native firmware whose PSNs and message ids start just below their wraps. Once it has
    /// sent anything its successors start at random, so that peers can tell them apart.
    pub fn near_wraps(self) -> Self {
        Self { starts_near_wraps: true, ..self }
    }

    /// With this RV32 binary as its boot ROM.
    pub fn with_rom(self, binary: &[u8]) -> Result<Self, SpecError> {
        if !(1..=rom::BYTES as usize).contains(&binary.len()) {
            return Err(SpecError::Rom(binary.len()));
        }
        let mut words = vec![0; binary.len().div_ceil(4)];
        words.as_mut_bytes()[..binary.len()].copy_from_slice(binary);
        Ok(Self { rom: Some(words.into()), ..self })
    }

    /// With `image` in slot A, confirmed. It is checked against the memory set so far.
    pub fn with_firmware(self, image: &[u8]) -> Result<Self, SpecError> {
        let policy = Policy { otp: uenic_boot::Otp(self.otp), memory_bytes: self.memory_bytes };
        let cells = Image::parse(image)
            .and_then(|image| policy.admit(&image))
            .and_then(|_| factory_cells(image));
        Ok(Self { cells: cells.map_err(SpecError::Image)?, ..self })
    }

    /// All that its flash holds.
    pub fn flash(&self) -> Vec<u8> {
        self.cells.to_vec()
    }

    /// Its write-once storage.
    pub fn otp(&self) -> Otp {
        self.otp
    }
}

fn factory_cells(image: &[u8]) -> Result<Cells, Refusal> {
    make::factory_flash(image, &make::factory_image()).map(|flash| Cells::holding(&flash))
}
