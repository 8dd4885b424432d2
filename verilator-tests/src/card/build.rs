//! What goes into a card, and the one boot that many cards can share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs, process};

use uenic::sim::Fabric;

use super::board::{Board, Unplugged};
use super::{CYCLE_NS, Card};
use crate::{Design, Snapshot};

const BOOT_LIMIT_NS: u64 = 400_000_000;

/// A file of those that `cargo xtask firmware --with-test-images` builds.
pub fn firmware_file(name: &str) -> Vec<u8> {
    let folder = env::var_os("UENIC_FIRMWARE_DIR");
    let path = PathBuf::from(folder.expect("UENIC_FIRMWARE_DIR is not set; use `cargo xtask`"));
    let path = path.join(name);
    fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// How a card is made.
#[derive(Clone)]
pub struct Build {
    /// Which of build.rs's models.
    pub model: &'static str,
    /// The boot ROM's binary.
    pub rom: Vec<u8>,
    /// All that the flash holds.
    pub flash: Vec<u8>,
    /// The share of cycles on which each port stalls.
    pub stall_percent: u32,
    /// How far it runs ahead of the world in one step: far less than any delay on the fabric.
    pub slice_cycles: usize,
    /// After a power-on or a function-level reset, its clock waits for a register read or a frame.
    /// That spares a test the starts of firmware that it never uses, each of half a million cycles.
    pub starts_late: bool,
    /// The card as its boot ROM left it, after a power-on with `flash`.
    pub(super) booted: Option<Arc<Snapshot>>,
}

impl Build {
    /// With the real boot ROM, and the real firmware in flash.
    pub fn factory() -> Self {
        Self::new(firmware_file("rom.bin"), firmware_file("flash.bin"))
    }

    /// With any ROM and flash.
    pub fn new(rom: Vec<u8>, flash: Vec<u8>) -> Self {
        Self {
            model: "card",
            rom,
            flash,
            stall_percent: 20,
            slice_cycles: 64,
            starts_late: false,
            booted: None,
        }
    }

    /// Like [`factory`](Self::factory), but the boot ROM runs only once for each design, ROM, flash
    /// and seed. Its result is kept under target/, and a power-on with that flash copies it.
    pub fn booted() -> Self {
        static BOOTED: LazyLock<Build> = LazyLock::new(|| {
            let build = Build::factory();
            let mut hasher = DefaultHasher::new();
            (env!("UENIC_CARD_STAMP"), &build.rom, &build.flash, crate::seed()).hash(&mut hasher);
            let path = Path::new(env!("OUT_DIR")).join(format!("booted-{:x}", hasher.finish()));
            let kept = fs::read(&path).ok().and_then(|bytes| Snapshot::from_bytes(&bytes));
            let snapshot = kept.unwrap_or_else(|| {
                let (snapshot, partial) =
                    (build.boot(), path.with_extension(process::id().to_string()));
                // If it cannot be kept, the next process boots again.
                let _ = fs::write(&partial, snapshot.to_bytes())
                    .and_then(|()| fs::rename(partial, path));
                snapshot
            });
            Build { booted: Some(snapshot.into()), ..build }
        });
        BOOTED.clone()
    }

    /// Runs a card up to its launch.
    fn boot(&self) -> Snapshot {
        eprintln!("Running the boot ROM, which takes up to a minute");
        let mut board = self.board(0);
        let launched = board.design.port("uenic_card.launched");
        board.power_on(None);
        while !board.design.is_high(launched) {
            assert!(board.now_ns < BOOT_LIMIT_NS, "the boot ROM launches nothing");
            board.catch_up(board.next_cycle_ns(), &mut Unplugged);
            board.cycle(&mut Unplugged);
        }
        eprintln!("It took {} cycles", board.now_ns / CYCLE_NS);
        board.design.save()
    }

    /// Makes a card, puts it in the place of the fabric's card `index`, and powers it on.
    pub fn plug_into(&self, fabric: &Fabric, index: usize) -> Card {
        let card = self.card(index);
        fabric.replace_card(index, card.clone());
        card
    }

    /// Makes a card without power. Its stalls follow from the test's seed and `index`.
    pub fn card(&self, index: usize) -> Card {
        let board = self.board(crate::seed() ^ (index as u64) << u32::BITS);
        Card { board: Arc::new(Mutex::new(board)), build: self.clone().into() }
    }

    fn board(&self, seed: u64) -> Board {
        let design = Design::new(self.model);
        let mut board = Board::new(design, self.flash.clone(), seed, self.stall_percent);
        board.load_rom(&self.rom);
        board
    }
}
