//! The NOR flash, through its registers.

use uenic_firmware_iface::image::{Refusal, Slot};
use uenic_regs::flash::{COMMAND, STATUS};
use uenic_regs::{Readable, Registers, Writeable, control, flash_page, keys};

use crate::layout::{PAGE_BYTES, slot_offset};
use crate::{Board, Image, pack, unpack};

pub(crate) type Page = [u8; PAGE_BYTES];

/// Several times the longest sector erase of common parts.
const PATIENCE_NS: u32 = 3_000_000_000;
const SHORTEST_PAUSE_NS: u32 = 1_000;
const LONGEST_PAUSE_NS: u32 = 1_000_000;

#[derive(Clone, Copy)]
enum Operation {
    Read = 1,
    Program = 2,
    Erase = 3,
}

/// Why a flash operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlashFault {
    /// The card reads as all ones.
    Gone,
    /// The card rebooted meanwhile, so its ROM took the flash over.
    Rebooted,
    /// The flash stayed busy.
    Stuck,
    /// The page at this offset is protected, or past the end.
    Refused(usize),
    /// The page at this offset does not hold what was written to it.
    Mismatch(usize),
    /// A journal has a record of this format, which only a later release may read or replace.
    NewerJournal(u32),
}

/// A card's flash, for as long as the card does not reboot. The caller keeps other users out.
pub struct Flash<'a, B: ?Sized> {
    board: &'a B,
    boot: (u32, bool),
}

impl<'a, B: Board + ?Sized> Flash<'a, B> {
    /// The host must first wait for the boot ROM to finish.
    pub fn new(board: &'a B) -> Self {
        Self { board, boot: Self::boot(board) }
    }

    /// Changes whenever the flash passes between the host and the ROM.
    fn boot(board: &B) -> (u32, bool) {
        let regs = Registers::new(board);
        (regs.boot().cause().get(), regs.control().status().is_set(control::STATUS::BOOTING))
    }

    /// Fails unless all that was read since [`Flash::new`] came from a live card, in one boot.
    pub fn check(&self) -> Result<(), FlashFault> {
        let boot = Self::boot(self.board);
        match Registers::new(self.board).flash().status().get() {
            u32::MAX => Err(FlashFault::Gone),
            _ if boot != self.boot => Err(FlashFault::Rebooted),
            _ => Ok(()),
        }
    }

    /// Waits for the operation under way, which a process that was killed may have left behind.
    /// Returns whether it was refused.
    fn settle(&self) -> Result<bool, FlashFault> {
        let mut waited_ns = 0;
        loop {
            let status = Registers::new(self.board).flash().status().extract();
            if status.get() == u32::MAX {
                return Err(FlashFault::Gone);
            } else if !status.is_set(STATUS::BUSY) {
                return Ok(status.is_set(STATUS::REFUSED));
            } else if waited_ns >= PATIENCE_NS {
                return Err(FlashFault::Stuck);
            }
            let pause_ns = (waited_ns / 2).clamp(SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS);
            self.board.pause(pause_ns);
            waited_ns += pause_ns;
        }
    }

    fn run(&self, operation: Operation, offset: usize) -> Result<(), FlashFault> {
        Registers::new(self.board).flash().command().write(
            COMMAND::OPERATION.val(operation as u32)
                + COMMAND::PAGE.val((offset / PAGE_BYTES) as u32)
                + COMMAND::KEY.val(keys::FLASH),
        );
        if self.settle()? { Err(FlashFault::Refused(offset)) } else { Ok(()) }
    }

    /// Reads the page at `offset`.
    pub fn read(&self, offset: usize) -> Result<Page, FlashFault> {
        self.settle()?;
        self.run(Operation::Read, offset)?;
        let mut words = [0; PAGE_BYTES / 4];
        self.board.read_words(flash_page::OFFSET, &mut words);
        self.check()?;
        let mut page = [0; PAGE_BYTES];
        unpack(&words, &mut page);
        Ok(page)
    }

    /// Programs the erased page at `offset`, and reads it back.
    pub fn program(&self, offset: usize, page: &Page) -> Result<(), FlashFault> {
        let mut words = [0; PAGE_BYTES / 4];
        pack(page, &mut words);
        self.settle()?;
        self.board.write_words(flash_page::OFFSET, &words);
        self.check()?;
        self.run(Operation::Program, offset)?;
        if self.read(offset)? == *page { Ok(()) } else { Err(FlashFault::Mismatch(offset)) }
    }

    /// Erases the sector at `offset`.
    pub fn erase(&self, offset: usize) -> Result<(), FlashFault> {
        self.settle()?;
        self.run(Operation::Erase, offset)?;
        self.check()
    }

    /// Copies the image in `slot` to the start of `buffer`, reading no page twice, and parses the
    /// copy. So what was checked is what the buffer holds, whatever the flash does meanwhile.
    pub fn load<'b>(
        &self,
        slot: Slot,
        buffer: &'b mut [u8],
    ) -> Result<Result<Image<'b>, Refusal>, FlashFault> {
        let mut loaded = 0;
        loop {
            let wanted = match Image::extent(&buffer[..loaded]) {
                Ok(wanted) if wanted <= loaded => return Ok(Image::parse(&buffer[..loaded])),
                Ok(wanted) => wanted,
                Err(refusal) => return Ok(Err(refusal)),
            };
            while loaded < wanted {
                let Some(page) = buffer[loaded..].first_chunk_mut() else {
                    return Ok(Err(Refusal::TooLittleMemory));
                };
                *page = self.read(slot_offset(slot) + loaded)?;
                loaded += PAGE_BYTES;
            }
        }
    }
}
