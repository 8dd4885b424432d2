//! The boot ROM on a card whose flash and write-once storage hold anything.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::LazyLock;

use crc_fast::{CrcAlgorithm, checksum};
use uenic_boot::layout::{
    CONFIRMATIONS_OFFSET, ERASED, JOURNAL_BYTES, PAGE_BYTES, SECTOR_BYTES, slot_offset,
};
use uenic_boot::{
    Board, Confirmations, Confirmed, Flash, FlashFault, Image, Key, KeyRole, Otp, Settings, Stored,
    make,
};
use uenic_firmware_iface::image::{BootReport, Slot, Version};
use uenic_regs::{Bus, boot, flash, flash_page, identity, otp, otp_words, param, port};

use crate::images::{key, rehashed};
use crate::input::{Input, piece};

const MEMORY_BYTES: usize = 64 << 10;
const PAGES_OF_JOURNALS: usize = 2 * JOURNAL_BYTES / PAGE_BYTES;

static KEYS: LazyLock<[Key; 2]> = LazyLock::new(|| [1, 2].map(|it| make::public_key(&key(it))));

type Page = [u8; PAGE_BYTES];

/// Just what the ROM uses. The simulator's card would take a hundred times as long to make.
struct Card {
    cause: u32,
    /// By offset. The rest is erased.
    pages: RefCell<BTreeMap<usize, Page>>,
    page: Cell<Page>,
    otp: RefCell<Otp>,
    otp_value: Cell<u32>,
}

impl Bus for Card {
    fn read32(&self, offset: u32) -> u32 {
        match offset {
            boot::CAUSE_OFFSET => self.cause,
            identity::MEMORY_OFFSET => MEMORY_BYTES as u32,
            otp_words::OFFSET.. => self.otp.borrow().0[(offset - otp_words::OFFSET) as usize / 4],
            _ => 0,
        }
    }

    fn write32(&self, offset: u32, value: u32) {
        match offset {
            flash::COMMAND_OFFSET => {
                let at = flash::COMMAND::PAGE.read(value) as usize * PAGE_BYTES;
                let mut pages = self.pages.borrow_mut();
                match flash::COMMAND::OPERATION.read(value) {
                    1 => self.page.set(pages.get(&at).copied().unwrap_or([ERASED; _])),
                    2 => assert_eq!(*pages.entry(at).or_insert([ERASED; _]), [ERASED; _]),
                    _ => pages.retain(|page, _| page / SECTOR_BYTES != at / SECTOR_BYTES),
                }
                if flash::COMMAND::OPERATION.read(value) == 2 {
                    pages.insert(at, self.page.get());
                }
            }
            otp::VALUE_OFFSET => self.otp_value.set(value),
            otp::PROGRAM_OFFSET => {
                let word = otp::PROGRAM::WORD.read(value) as usize;
                self.otp.borrow_mut().0[word] |= self.otp_value.get();
            }
            _ => assert!(
                (port::MAC_LOW_OFFSET..boot::REBOOT_OFFSET).contains(&offset),
                "the register at {offset:#x} is no setting"
            ),
        }
    }
}

impl Board for Card {
    fn now_ns(&self) -> u64 {
        0
    }

    fn pause(&self, _ns: u32) {}

    fn read_words(&self, offset: u32, words: &mut [u32]) {
        match offset {
            flash_page::OFFSET => {
                words.copy_from_slice(&zerocopy::transmute!(self.page.get()) as &[u32; 64])
            }
            _ => words.copy_from_slice(&self.otp.borrow().0),
        }
    }

    fn write_words(&self, _offset: u32, words: &[u32]) {
        self.page.set(std::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4]));
    }
}

impl Card {
    fn new(cause: u32, otp: Otp) -> Self {
        let (pages, otp_value) = Default::default();
        Self { cause, pages, page: Cell::new([0; _]), otp: otp.into(), otp_value }
    }

    fn fill(&self, offset: usize, bytes: &[u8]) {
        for (chunk, at) in bytes.chunks(PAGE_BYTES).zip((offset..).step_by(PAGE_BYTES)) {
            let mut page = [ERASED; PAGE_BYTES];
            page[..chunk.len()].copy_from_slice(chunk);
            self.pages.borrow_mut().insert(at, page);
        }
    }
}

/// The input has flags, the cause of the boot, and a word of write-once storage; the three slots;
/// and then pages of the journals. Returns whether an image was launched.
pub fn run(mut input: Input) -> bool {
    let [is_locked, has_spare, ..] = input.flags();
    let mut otp = Otp(make::factory_otp(make::SIMULATOR_BOARD));
    if is_locked {
        assert!(otp.enrol(KeyRole::First, &KEYS[0]));
        assert!(!has_spare || otp.enrol(KeyRole::Spare, &KEYS[1]));
        otp.lock();
    }
    let cause = input.byte().into();
    otp.0[input.below(otp.0.len())] |= input.word();
    let card = Card::new(cause, otp.clone());
    let slots = [Slot::Recovery, Slot::A, Slot::B].map(|slot| {
        let mut bytes = rehashed(input.piece());
        bytes.resize(bytes.len() + MEMORY_BYTES, ERASED);
        card.fill(slot_offset(slot), &bytes[..bytes.len() - MEMORY_BYTES]);
        (slot, bytes)
    });
    while !input.is_empty() {
        let (number, [is_torn, ..]) = (input.below(PAGES_OF_JOURNALS), input.flags());
        let mut page: Page = Input(input.piece()).array();
        let (covered, crc) = page.split_at_mut(PAGE_BYTES - 4);
        let right = checksum(CrcAlgorithm::Crc32Iscsi, covered) as u32;
        crc.copy_from_slice(&(right ^ u32::from(is_torn)).to_le_bytes());
        card.fill(CONFIRMATIONS_OFFSET + number * PAGE_BYTES, &page);
    }

    let (before, mut ram, mut retained) = (card.pages.clone(), vec![0; MEMORY_BYTES], [0; _]);
    let launch = uenic_boot::boot(&card, &mut ram, &mut retained);
    assert!(card.pages == before, "the ROM wrote to flash");
    let report = BootReport::read(&retained).expect("the ROM leaves a report");
    assert_eq!(report.slot(), launch.map(|launch| launch.slot));
    match launch.and_then(|launch| slots.iter().find(|(slot, _)| *slot == launch.slot)) {
        None => assert!(report.refusal(Slot::Recovery).is_some(), "recovery was not tried"),
        Some((slot, bytes)) => {
            let image = Image::parse(bytes).expect("a broken image was launched");
            assert!(ram.starts_with(image.program) && image.board == otp.board());
            if otp.is_locked() && *slot != Slot::Recovery {
                assert!(KEYS.iter().any(|key| image.is_signed_by(key)), "it is not signed");
                assert!(image.security_counter >= otp.counter(), "it is a downgrade");
            }
        }
    }
    check_journals(&card);
    launch.is_some()
}

fn or_default<T: Default>(read: Result<Stored<T>, FlashFault>) -> T {
    match read {
        Err(FlashFault::NewerJournal(_)) => T::default(),
        read => read.expect("this flash works").or_default(),
    }
}

/// Whatever they held, a store either fails or is what is read next.
fn check_journals(card: &Card) {
    let flash = Flash::new(card);
    let confirmations = or_default(Confirmations::read(&flash));
    let confirmations = confirmations.with(Confirmed { slot: Slot::B, sha256: [7; 32] });
    if confirmations.store(&flash).is_ok() {
        assert_eq!(Confirmations::read(&flash), Ok(Stored::Value(confirmations)));
    }
    let mut settings = or_default(Settings::read(&flash));
    if settings.set(param::WINDOW_OFFSET, Some(9)) && settings.store(&flash).is_ok() {
        assert_eq!(Settings::read(&flash), Ok(Stored::Value(settings)));
    }
}

/// Cards that are locked or not, with a confirmed image in slot A and a signed one in B.
pub fn seeds() -> Vec<Vec<u8>> {
    let options = |security_counter| make::Options { security_counter, ..Default::default() };
    let signed = |counter, signer, next| {
        let program = make::native_program(Version::new(1, 0, 0));
        let image = make::image(zerocopy::IntoBytes::as_bytes(&program), &options(counter));
        make::sign(&image.expect("it is a program"), &key(signer), next).expect("it is an image")
    };
    let slots = [make::factory_image(), signed(1, 1, Some(&KEYS[1])), signed(2, 2, None)];
    let card = Card::new(0, Otp([0; _]));
    let sha256 = Image::parse(&slots[1]).expect("it is an image").sha256;
    check_journals(&card);
    let confirmations = Confirmations::default().with(Confirmed { slot: Slot::A, sha256 });
    confirmations.store(&Flash::new(&card)).expect("this flash works");
    let mut contents = slots.map(|image| piece(&image)).concat();
    for (offset, page) in card.pages.take() {
        contents.extend([((offset - CONFIRMATIONS_OFFSET) / PAGE_BYTES) as u8, 0]);
        contents.extend(piece(&page[..96]));
    }
    // Power-on, and the host's request for slot B.
    let starts = [[0, 0], [1, 0], [1, 0x21], [3, 0x21]];
    starts.map(|start| [&start[..], &[0; 5], &contents].concat()).into()
}
