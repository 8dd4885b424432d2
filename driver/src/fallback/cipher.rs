//! Encryption in the fallback's datapath. A received frame is decrypted in a copy, so that the wire
//! keeps it as it came, for a capture.

use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES};
use uenic_firmware::wire::net::{self, Content, Datagram, Hop};
use uenic_tss::{DOMAINS, Domains, Full, KeySet, Sealer};

use super::Wire;
use super::engine::Engine;
use super::mirror::Mirror;
use crate::security;

pub(super) struct Cipher {
    pub(super) domains: Domains,
    /// The wire's oldest frame, once it has been decrypted. A second time it would be a replay.
    oldest: Option<Frame>,
    plain: Vec<u8>,
}

fn headers_of(head: &[u8], frame_bytes: usize) -> Option<(Hop, Datagram)> {
    match net::parse(head, frame_bytes) {
        Ok((hop, Content::Udp(datagram))) => Some((hop, datagram)),
        _ => None,
    }
}

impl Cipher {
    pub(super) fn new(port_block: Option<u16>) -> Self {
        Self { domains: Domains::new(port_block), oldest: None, plain: Vec::new() }
    }

    /// The wire's oldest frame, if that was encrypted.
    #[inline]
    pub(super) fn decrypted(&self) -> Option<&[u8]> {
        self.oldest.is_some().then_some(&self.plain)
    }

    #[inline]
    pub(super) fn release_frame(&mut self) {
        self.oldest = None;
    }

    /// What the firmware is shown of the wire's oldest frame, which starts as `head` does.
    #[inline(never)]
    pub(super) fn receive(
        &mut self,
        frame: Frame,
        head: &mut [u8; HEAD_BYTES],
        wire: &mut impl Wire,
        mirror: Option<&mut Mirror>,
    ) -> Frame {
        if self.oldest.is_none() {
            let Some((hop, datagram)) = headers_of(head, frame.len_bytes) else { return frame };
            let packet = wire.frame_from(datagram.payload_offset());
            let packet = &packet[..datagram.payload_bytes.into()];
            let domain = match self.domains.receive(
                (&hop, &datagram),
                packet,
                frame.crc_ok,
                &mut self.plain,
            ) {
                Ok(0) => return frame,
                Ok(domain) => domain,
                Err(refusal) => return Frame { crc_ok: false, refusal: Some(refusal), ..frame },
            };
            self.oldest =
                Some(Frame { len_bytes: self.plain.len(), crc_ok: true, domain, ..frame });
            wire.trust(&datagram);
            if let Some(mirror) = mirror {
                mirror.keep(wire.frame_from(0).to_vec(), domain);
            }
        }
        let visible = self.plain.len().min(HEAD_BYTES);
        head[..visible].copy_from_slice(&self.plain[..visible]);
        self.oldest.unwrap_or(frame)
    }

    /// Whether a frame that starts so may leave in clear.
    #[inline]
    pub(super) fn allows_in_clear(&self, head: &[u8], egress: Egress) -> bool {
        let is_allowed = |it: Datagram| self.domains.allows_in_clear(&head[it.payload_offset()..]);
        self.domains.is_empty()
            || !egress.seal
            || Datagram::from_own_frame(head).is_ok_and(is_allowed)
    }

    /// Sends a frame in the domain that `egress` names, or not at all.
    #[inline(never)]
    pub(super) fn transmit(
        &mut self,
        (head, payload): (&[u8], &[u8]),
        egress: Egress,
        wire: &mut impl Wire,
        mirror: Option<&mut Mirror>,
    ) {
        let Ok(datagram) = Datagram::from_own_frame(head) else { return };
        let (outer, head) = head.split_at(datagram.payload_offset());
        let Some(sealer) = self.domains.sealer(egress.domain, head) else { return };
        let mac = |at: usize| std::array::from_fn(|byte| outer[at + byte]);
        let hop = Hop { destination: mac(0), source: mac(size_of::<net::Mac>()) };
        wire.transmit_built(&hop, Sealer::grown(&datagram), egress.loop_back, |datagram, out| {
            let start = out.len();
            sealer.seal(datagram, payload, out);
            if let Some(mirror) = mirror.filter(|_| !egress.loop_back) {
                let mut frame = [outer, &out[start..]].concat();
                datagram.emit(&hop, &mut frame);
                mirror.keep(frame, 0);
            }
        });
    }
}

/// A stopped engine sends nothing, and its device reports that.
impl<W: Wire> security::Cipher for Engine<W> {
    fn capacity(&self) -> u32 {
        DOMAINS.into()
    }

    fn has_counts(&self) -> bool {
        self.with_domains(|domains| domains.has_counts()).unwrap_or(false)
    }

    fn lease(&self, first: u64) {
        self.with_domains(|domains| domains.lease(first));
    }

    fn set(&self, job: u32, keys: &KeySet) -> Result<(), Full> {
        self.with_domains(|domains| domains.set(job, keys)).unwrap_or(Ok(()))
    }
}
