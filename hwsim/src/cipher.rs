//! The part of the datapath that encrypts, and its registers. The core cannot read a key.

use uenic_firmware::datapath::{Egress, Refusal};
use uenic_firmware::wire::net::{self, Content};
use uenic_firmware::wire::{TRAILER_BYTES, tss};
use uenic_regs::tss::{self as registers, COMMAND, STATUS};
use uenic_regs::{tss_jobs, tss_keys};
use uenic_tss::{DOMAINS, Domains, KEY_BYTES, Key, KeySet, Sealer};

use crate::bar::word_in;
use crate::registers::field;

/// A reset returns it to its default, without keys.
#[derive(Default)]
pub(crate) struct Cipher {
    pub(crate) domains: Domains,
    staged_keys: [[u8; KEY_BYTES]; 2],
    lease_low: u32,
    was_full: bool,
}

impl Cipher {
    /// `None` for an offset that is not its own.
    pub(crate) fn read(&self, offset: u32) -> Option<u32> {
        if let Some(word) = word_in(offset, tss_jobs::OFFSET, tss_jobs::BYTES) {
            let job = u8::try_from(word + 1).ok().and_then(|number| self.domains.job_of(number));
            return Some(job.map_or(0, |job| job + 1));
        }
        match offset {
            registers::DOMAINS_OFFSET => Some(DOMAINS.into()),
            registers::STATUS_OFFSET => {
                let has_counts = STATUS::HAS_COUNTS.val(self.domains.has_counts().into());
                Some((has_counts + STATUS::FULL.val(self.was_full.into())).value)
            }
            _ => None,
        }
    }

    /// Returns whether the offset is its own.
    pub(crate) fn write(&mut self, offset: u32, value: u32) -> bool {
        match (offset, word_in(offset, tss_keys::OFFSET, tss_keys::BYTES)) {
            (_, Some(word)) => {
                self.staged_keys.as_flattened_mut().as_chunks_mut().0[word] = value.to_le_bytes();
            }
            (registers::LEASE_LOW_OFFSET, _) => self.lease_low = value,
            (registers::LEASE_HIGH_OFFSET, _) => {
                self.domains.lease(u64::from(value) << u32::BITS | u64::from(self.lease_low));
            }
            (registers::COMMAND_OFFSET, _) => {
                let [first, second] = std::mem::take(&mut self.staged_keys);
                let is_set = |flag| field(value, flag) != 0;
                let keys = [(COMMAND::HAS_KEY_0, first), (COMMAND::HAS_KEY_1, second)]
                    .map(|(flag, bytes)| is_set(flag).then(|| Key::new(&bytes)));
                let set = KeySet { keys, sends_second: is_set(COMMAND::SENDS) };
                self.was_full = self.domains.set(field(value, COMMAND::JOB), &set).is_err();
            }
            _ => return false,
        }
        true
    }

    /// Makes a frame that ends in room for its trailer fit for the wire, in the domain that `egress`
    /// names or in clear. Returns `false` if it must not leave.
    pub(crate) fn send(&mut self, frame: &mut Vec<u8>, egress: Egress) -> bool {
        if egress.domain == 0 && self.domains.is_empty() {
            return true;
        }
        let Ok((hop, Content::Udp(datagram))) = net::parse(frame, frame.len()) else {
            return egress.domain == 0;
        };
        let (outer, packet) = frame.split_at(datagram.payload_offset());
        let packet = &packet[..usize::from(datagram.payload_bytes).saturating_sub(TRAILER_BYTES)];
        if egress.domain == 0 {
            return self.domains.allows_in_clear(packet);
        }
        let Some(sealer) = self.domains.sealer(egress.domain, packet) else { return false };
        let mut sealed = Vec::with_capacity(frame.len() + tss::GROWTH_BYTES);
        sealed.extend_from_slice(outer);
        let datagram = Sealer::grown(&datagram);
        datagram.emit(&hop, &mut sealed);
        sealer.seal(&datagram, &[], &mut sealed);
        *frame = sealed;
        true
    }

    /// A frame's domain and what it decrypts to; `None` if it may pass as it is.
    pub(crate) fn receive(
        &mut self,
        frame: &[u8],
        crc_ok: bool,
    ) -> Result<Option<(u8, Vec<u8>)>, Refusal> {
        if crc_ok && self.domains.is_empty() {
            return Ok(None);
        }
        let Ok((hop, Content::Udp(datagram))) = net::parse(frame, frame.len()) else {
            return Ok(None);
        };
        let packet = &frame[datagram.payload_offset()..][..datagram.payload_bytes.into()];
        let mut plain = Vec::new();
        let domain = self.domains.receive((&hop, &datagram), packet, crc_ok, &mut plain)?;
        Ok((domain != 0).then_some((domain, plain)))
    }
}
