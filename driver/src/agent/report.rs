//! Reading a completion entry.

use uenic_firmware_iface::Status;
use uenic_firmware_iface::queue::{Arrival, CompletionControl, CompletionEntry};

use crate::completion::Details;
use crate::matcher::Word;
use crate::{Address, Envelope, Failure};

pub(crate) struct Report<'a> {
    pub(crate) arrival: Arrival,
    pub(super) result: Result<(), Failure>,
    control: CompletionControl,
    entry: &'a CompletionEntry,
}

impl<'a> Report<'a> {
    /// `None` for a code that means nothing.
    #[inline]
    pub(crate) fn of(entry: &'a CompletionEntry) -> Option<Self> {
        let control = CompletionControl(entry.tail.control.get());
        let (arrival, result) =
            (Arrival::from_code(control.arrival())?, Failure::result_of(control.status())?);
        Some(Self { arrival, result, control, entry })
    }

    /// For a step that no firmware will end. `entry` is all zeros.
    pub(super) fn of_interruption(entry: &'a CompletionEntry) -> Self {
        let (arrival, result) = (Arrival::Plain, Err(Failure::Interrupted));
        Self { arrival, result, control: CompletionControl(0), entry }
    }

    pub(crate) fn is_notice(&self) -> bool {
        self.control.is_notice()
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.control.status() == Status::Deferred as u8
    }

    /// How many bytes were put in the buffer.
    pub(super) fn len(&self) -> usize {
        self.entry.tail.len_bytes.get() as usize
    }

    pub(super) fn token(&self) -> u32 {
        self.entry.source.token.get()
    }

    pub(super) fn match_bits(&self) -> u64 {
        self.entry.envelope.match_bits.get()
    }

    pub(super) fn header_data(&self) -> u64 {
        self.entry.envelope.data.get()
    }

    pub(super) fn word(&self) -> Option<Word> {
        self.control.is_ordered().then(|| Word((self.header_data() >> 32) as u32))
    }

    pub(super) fn source(&self) -> Address {
        let source = Address::of_source(&self.entry.source);
        Address { key: self.word().map_or(source.key, |word| word.mask(self.token())), ..source }
    }

    /// The length of the whole message or write, or of what a restart asks for.
    pub(super) fn message_len(&self) -> usize {
        match self.arrival {
            Arrival::Plain | Arrival::Message => self.len(),
            _ => self.entry.tail.message_bytes.get() as usize,
        }
    }

    #[inline]
    pub(super) fn envelope(&self) -> Envelope {
        let data_bits = if self.control.is_ordered() { u32::MAX.into() } else { u64::MAX };
        Envelope {
            source: self.source(),
            tag: self.control.is_tagged().then(|| self.match_bits()),
            data: self.control.has_data().then(|| self.header_data() & data_bits),
            message_len: self.message_len(),
        }
    }

    /// What the application is told of a peer's write.
    pub(super) fn write_details(&self) -> Details {
        Details {
            source: Some(self.source()),
            data: Some(self.header_data()),
            message_len: self.message_len(),
            offset: self.match_bits(),
            ..Details::NONE
        }
    }
}
