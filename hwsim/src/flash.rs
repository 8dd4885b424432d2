//! The NOR flash: its cells, and the controller that takes time to change them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use oorandom::Rand64;
use uenic_regs::flash::{COMMAND, STATUS};
use uenic_regs::keys;
use zerocopy::IntoBytes;

use crate::registers::field;

/// The size of a card's flash.
pub const FLASH_BYTES: usize = 1 << 20;
pub(crate) const PAGE_BYTES: usize = 256;
pub(crate) const SECTOR_BYTES: usize = 4096;
pub(crate) const PROTECTED_BYTES: usize = 256 << 10;
/// Typical of a quad SPI part.
pub(crate) const READ_NS: u64 = 5_000;
pub(crate) const PROGRAM_NS: u64 = 400_000;
pub(crate) const ERASE_NS: u64 = 30_000_000;
const ERASED: u8 = 0xFF;

/// What a flash holds. Clones share each sector until one of them changes it.
#[derive(Clone)]
pub(crate) struct Cells {
    sectors: Vec<Arc<[u8; SECTOR_BYTES]>>,
}

impl Cells {
    /// What lies past the end of `bytes` is erased.
    pub(crate) fn holding(bytes: &[u8]) -> Self {
        let erased = Arc::new([ERASED; _]);
        let mut cells = Self { sectors: vec![erased; FLASH_BYTES / SECTOR_BYTES] };
        cells.overwrite(0, bytes);
        cells
    }

    /// The sectors that have been written since `older` was cloned from this, with their offsets.
    pub(crate) fn written_since(&self, older: &Self) -> impl Iterator<Item = (usize, &[u8])> {
        let pairs = self.sectors.iter().zip(&older.sectors).enumerate();
        let written = pairs.filter(|(_, (new, old))| !Arc::ptr_eq(new, old));
        written.map(|(index, (new, _))| (index * SECTOR_BYTES, &new[..]))
    }

    /// The range must lie in one sector.
    fn get(&self, range: Range<usize>) -> &[u8] {
        &self.sectors[range.start / SECTOR_BYTES][range.start % SECTOR_BYTES..][..range.len()]
    }

    fn get_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let sector = Arc::make_mut(&mut self.sectors[range.start / SECTOR_BYTES]);
        &mut sector[range.start % SECTOR_BYTES..][..range.len()]
    }

    /// Sets and clears bits alike, and knows no protection, like a programmer clipped on the chip.
    pub(crate) fn overwrite(&mut self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            if self.get(offset..offset + part.len()) != part {
                self.get_mut(offset..offset + part.len()).copy_from_slice(part);
            }
            offset += part.len();
        }
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        self.sectors.iter().map(|sector| &sector[..]).collect::<Vec<_>>().concat()
    }
}

impl fmt::Debug for Cells {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cells").finish_non_exhaustive()
    }
}

/// How far a flash program or erase gets when the power is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerCut {
    /// It changes nothing.
    Before,
    /// It changes some of the bits that it should. The fabric's seed decides which.
    Torn,
    /// It finishes.
    After,
}

/// The operations that a card's flash has started, through every loss of power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlashOperations {
    /// Pages read, also by the boot ROM.
    pub reads: u64,
    /// Pages programmed.
    pub programs: u64,
    /// Sectors erased.
    pub erases: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Program,
    Erase,
}

struct Operation {
    kind: Kind,
    range: Range<usize>,
    done_ns: u64,
}

pub(crate) struct Flash {
    pub(crate) cells: Cells,
    pub(crate) operations: FlashOperations,
    /// How many programs and erases it is to the one that meets the cut, counting that one.
    pub(crate) cut: Option<(u64, PowerCut)>,
    pub(crate) page: [u32; PAGE_BYTES / 4],
    under_way: Option<Operation>,
    was_refused: bool,
    chance: Rand64,
}

impl Flash {
    pub(crate) fn new(cells: Cells, seed: u128) -> Self {
        Self {
            cells,
            operations: FlashOperations::default(),
            cut: None,
            page: [0; _],
            under_way: None,
            was_refused: false,
            chance: Rand64::new(seed),
        }
    }

    pub(crate) fn status(&self) -> u32 {
        let busy = STATUS::BUSY.val(self.under_way.is_some().into());
        (busy + STATUS::REFUSED.val(self.was_refused.into())).value
    }

    pub(crate) fn read_page(&self, word: usize) -> u32 {
        if self.under_way.is_some() { 0 } else { self.page[word] }
    }

    pub(crate) fn write_page(&mut self, word: usize, value: u32) {
        if self.under_way.is_none() {
            self.page[word] = value;
        }
    }

    /// Takes a write of `COMMAND`. Returns whether the power is to be cut now.
    pub(crate) fn command(&mut self, value: u32, now_ns: u64) -> bool {
        let (kind, len_bytes, busy_ns, count) = match field(value, COMMAND::OPERATION) {
            _ if field(value, COMMAND::KEY) != keys::FLASH || self.under_way.is_some() => {
                return false;
            }
            1 => (Kind::Read, PAGE_BYTES, READ_NS, &mut self.operations.reads),
            2 => (Kind::Program, PAGE_BYTES, PROGRAM_NS, &mut self.operations.programs),
            3 => (Kind::Erase, SECTOR_BYTES, ERASE_NS, &mut self.operations.erases),
            _ => return false,
        };
        let start = field(value, COMMAND::PAGE) as usize * PAGE_BYTES / len_bytes * len_bytes;
        self.was_refused = start >= FLASH_BYTES || (kind != Kind::Read && start < PROTECTED_BYTES);
        if self.was_refused {
            return false;
        }
        *count += 1;
        let range = start..start + len_bytes;
        self.under_way = Some(Operation { kind, range, done_ns: now_ns + busy_ns });
        kind != Kind::Read && self.meets_cut()
    }

    fn meets_cut(&mut self) -> bool {
        match self.cut.take() {
            None => return false,
            Some((left @ 2.., cut)) => self.cut = Some((left - 1, cut)),
            Some((_, PowerCut::Before)) => self.under_way = None,
            Some((_, PowerCut::Torn)) => {}
            Some((_, PowerCut::After)) => self.finish(),
        }
        self.cut.is_none()
    }

    pub(crate) fn done_ns(&self) -> Option<u64> {
        self.under_way.as_ref().map(|operation| operation.done_ns)
    }

    /// Ends the operation under way, whether or not its time has come.
    pub(crate) fn finish(&mut self) {
        self.carry_out(|_| u8::MAX);
    }

    /// Tears the operation under way.
    pub(crate) fn lose_power(&mut self) {
        if self.under_way.is_some() {
            // Cells change in order in some parts and all together in others, at any pace.
            let mut chance = Rand64::new(self.chance.rand_u64().into());
            let (is_in_order, progress) = (chance.rand_range(0..2) == 0, chance.rand_float());
            self.carry_out(|position| match is_in_order {
                true if position < progress => u8::MAX,
                true => 0,
                false => (0..8).map(|bit| u8::from(chance.rand_float() < progress) << bit).sum(),
            });
        }
        (self.page, self.was_refused) = ([0; _], false);
    }

    /// `reached` gives the bits that take their new value, for a byte's position from 0 to 1.
    fn carry_out(&mut self, mut reached: impl FnMut(f64) -> u8) {
        let Some(Operation { kind, range, .. }) = self.under_way.take() else { return };
        if kind == Kind::Read {
            return self.page.as_mut_bytes().copy_from_slice(self.cells.get(range));
        }
        let (page, len_bytes) = (self.page.as_bytes(), range.len() as f64);
        for (index, cell) in self.cells.get_mut(range).iter_mut().enumerate() {
            let target = if kind == Kind::Erase { ERASED } else { *cell & page[index] };
            *cell ^= (*cell ^ target) & reached(index as f64 / len_bytes);
        }
    }
}
