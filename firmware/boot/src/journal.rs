//! A value in flash that a power cut leaves either old or new.
//!
//! Each version of it is a record of one page, in one of two sectors; the whole record with the
//! highest sequence number counts. A full sector is left alone while the other is erased.

use crc::{CRC_32_ISCSI, Crc, NoTable};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::flash::Page;
use crate::layout::{ERASED, JOURNAL_BYTES, PAGE_BYTES, SECTOR_BYTES};
use crate::{Board, Flash, FlashFault};

/// The newest format of a journal's records. Every format keeps the magic, this number and the CRC in
/// their places, so that a newer record is never taken for a damaged one.
pub const JOURNAL_FORMAT: u32 = 1;
const CRC32C: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISCSI);

pub(crate) type Payload = [u8; 240];

/// What a journal holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored<T> {
    /// It is erased.
    Nothing,
    /// It holds something, but no whole record.
    Garbage,
    /// Its newest whole record.
    Value(T),
}

impl<T> Stored<T> {
    pub(crate) fn map<U>(self, decode: impl FnOnce(T) -> U) -> Stored<U> {
        match self {
            Self::Nothing => Stored::Nothing,
            Self::Garbage => Stored::Garbage,
            Self::Value(value) => Stored::Value(decode(value)),
        }
    }

    /// The value, or an empty one.
    pub fn or_default(self) -> T
    where
        T: Default,
    {
        match self {
            Self::Value(value) => value,
            Self::Nothing | Self::Garbage => T::default(),
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    magic: [u8; 4],
    format: U32,
    sequence: U32,
    payload: Payload,
    /// Of all before it.
    crc: U32,
}

impl Record {
    fn checksum(&self) -> u32 {
        CRC32C.checksum(&self.as_bytes()[..core::mem::offset_of!(Self, crc)])
    }

    /// Sequence numbers wrap.
    fn is_newer_than(&self, other: &Self) -> bool {
        self.sequence.get().wrapping_sub(other.sequence.get()).cast_signed() > 0
    }
}

/// What a pass over a journal found.
struct Survey {
    /// With its page's number.
    newest: Option<(usize, Record)>,
    /// A bit for each page that is not erased.
    used: u32,
    /// The highest format of any whole record.
    format: u32,
}

impl Survey {
    fn refuse_newer(self) -> Result<Self, FlashFault> {
        match self.format {
            ..=JOURNAL_FORMAT => Ok(self),
            format => Err(FlashFault::NewerJournal(format)),
        }
    }

    fn stored(self) -> Stored<Payload> {
        match self {
            Self { newest: Some((_, record)), .. } => Stored::Value(record.payload),
            Self { used: 0, .. } => Stored::Nothing,
            Self { .. } => Stored::Garbage,
        }
    }
}

const PAGES: usize = JOURNAL_BYTES / PAGE_BYTES;
const SECTOR_PAGES: usize = SECTOR_BYTES / PAGE_BYTES;
const _: () = assert!(PAGES <= u32::BITS as usize);

pub(crate) struct Journal {
    pub offset: usize,
    pub magic: [u8; 4],
}

impl Journal {
    pub fn page(&self, sequence: u32, payload: Payload) -> Page {
        let mut record = Record {
            magic: self.magic,
            format: JOURNAL_FORMAT.into(),
            sequence: sequence.into(),
            payload,
            crc: U32::ZERO,
        };
        record.crc = record.checksum().into();
        transmute!(record)
    }

    fn survey(&self, flash: &Flash<impl Board + ?Sized>) -> Result<Survey, FlashFault> {
        let mut survey = Survey { newest: None, used: 0, format: 0 };
        for number in 0..PAGES {
            let page = flash.read(self.offset + number * PAGE_BYTES)?;
            survey.used |= u32::from(page != [ERASED; PAGE_BYTES]) << number;
            let record: Record = transmute!(page);
            let format = record.format.get();
            let is_newest = format == JOURNAL_FORMAT
                && survey.newest.as_ref().is_none_or(|(_, newest)| record.is_newer_than(newest));
            if record.magic == self.magic
                && (is_newest || format > JOURNAL_FORMAT)
                && record.crc.get() == record.checksum()
            {
                survey.format = survey.format.max(format);
                if is_newest {
                    survey.newest = Some((number, record));
                }
            }
        }
        Ok(survey)
    }

    pub fn read(&self, flash: &Flash<impl Board + ?Sized>) -> Result<Stored<Payload>, FlashFault> {
        Ok(self.survey(flash)?.refuse_newer()?.stored())
    }

    /// Passes over newer records, since the ROM has nobody to refuse and must still boot.
    pub fn read_at_boot(
        &self,
        flash: &Flash<impl Board + ?Sized>,
    ) -> Result<Stored<Payload>, FlashFault> {
        Ok(self.survey(flash)?.stored())
    }

    pub fn append(
        &self,
        flash: &Flash<impl Board + ?Sized>,
        payload: Payload,
    ) -> Result<(), FlashFault> {
        let Survey { newest, used, .. } = self.survey(flash)?.refuse_newer()?;
        // With no record, start as if the second sector had just been filled.
        let (last, sequence) = newest.map_or((PAGES - 1, 0), |(number, record)| {
            (number, record.sequence.get().wrapping_add(1))
        });
        let sector_end = (last + 1).next_multiple_of(SECTOR_PAGES);
        // A page that a power cut tore is passed over.
        let free = (last + 1..sector_end).find(|number| used >> number & 1 == 0);
        let number = free.unwrap_or(sector_end % PAGES);
        let offset = self.offset + number * PAGE_BYTES;
        if free.is_none() {
            flash.erase(offset)?;
        }
        flash.program(offset, &self.page(sequence, payload))?;
        match self.survey(flash)?.newest {
            Some((newest, _)) if newest == number => Ok(()),
            _ => Err(FlashFault::Mismatch(offset)),
        }
    }
}
