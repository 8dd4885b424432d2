//! Frames without their payload, which is only counted.

use uenic_firmware::datapath::{HeadWords, Headers};
use uenic_firmware::wire::Out;
use uenic_firmware::wire::net::{DSCP_SHIFT, ETHERNET_BYTES, udp_payload_offset};
use uenic_firmware::wire::pds::REQUEST_BYTES;

use super::topology::Path;
use crate::link::{FRAMING_BYTES, MIN_FRAME_BYTES};

/// Host 0 is 10.0.0.1, and the others count on.
pub(super) const FIRST_IP: u32 = 0x0A00_0001;
/// Expedited forwarding, which the switches serve first.
pub(super) const CONTROL_DSCP: u8 = 46;
/// What switches make of a trimmed packet's DSCP: on the way, and at the last hop.
pub(super) const TRIMMED_DSCPS: [u8; 2] = [11, 15];

// Where an IPv4 packet's fields lie among the words of a head.
const IP_START: usize = 4;
const IP_CHECKSUM: usize = 6;
const SOURCE: usize = 7;
const DESTINATION: usize = 8;
const PORTS: usize = 9;
const CLASS_SHIFT: u32 = 16;
const ECN: u32 = 0b11 << CLASS_SHIFT;

/// A frame's place in [`Frames`].
pub(super) type FrameId = u32;

/// What a switch looks at, apart from the head, so that a hop touches one cache line.
#[derive(Clone, Copy, Default)]
pub(super) struct Label {
    pub(super) path: Path,
    /// How many ports it has left by.
    pub(super) hops: u8,
    pub(super) len_bytes: u16,
    pub(super) is_urgent: bool,
    pub(super) is_marked: bool,
    /// Whether the last switch did it, if one has trimmed it.
    pub(super) trimmed: Option<bool>,
}

impl Label {
    pub(super) fn wire_bytes(&self) -> u32 {
        (usize::from(self.len_bytes).max(MIN_FRAME_BYTES) + FRAMING_BYTES) as u32
    }

    pub(super) fn is_at_last_switch(&self) -> bool {
        usize::from(self.hops) + 1 == self.path.ports().len()
    }

    pub(super) fn trim(&mut self) {
        self.len_bytes = (udp_payload_offset(false) + REQUEST_BYTES) as u16;
        (self.trimmed, self.is_urgent) = (Some(self.is_at_last_switch()), true);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Head(pub(super) HeadWords);

struct WordOut<'a>(std::slice::IterMut<'a, u32>);

impl Out for WordOut<'_> {
    #[inline(always)]
    fn put(&mut self, word: u32) {
        *self.0.next().expect("the firmware wrote too long a head") = word;
    }
}

impl Head {
    #[inline(always)]
    pub(super) fn write(&mut self, headers: &(impl Headers + ?Sized)) {
        headers.write(&mut WordOut(self.0.iter_mut()));
    }

    pub(super) fn source(&self) -> u32 {
        self.0[SOURCE] - FIRST_IP
    }

    pub(super) fn destination(&self) -> u32 {
        self.0[DESTINATION] - FIRST_IP
    }

    pub(super) fn is_control(&self) -> bool {
        (self.0[IP_START] >> CLASS_SHIFT) as u8 >> DSCP_SHIFT == CONTROL_DSCP
    }

    /// Of the addresses and ports, as under ECMP.
    pub(super) fn hash(&self, salt: u64) -> u64 {
        let mix = |value: u64| {
            let value = (value ^ value >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            (value ^ value >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
        };
        let ends = u64::from(self.0[SOURCE]) << 32 | u64::from(self.0[DESTINATION]);
        mix(mix(ends ^ salt) ^ u64::from(self.0[PORTS]))
    }

    /// Writes into the IP header what the switches have done.
    pub(super) fn stamp(&mut self, label: &Label) {
        if !label.is_marked && label.trimmed.is_none() {
            return;
        }
        let start = &mut self.0[IP_START];
        if label.is_marked && *start & ECN != 0 {
            *start |= ECN;
        }
        if let Some(is_last_hop) = label.trimmed {
            let dscp = u32::from(TRIMMED_DSCPS[usize::from(is_last_hop)]);
            let ip_bytes = u32::from(label.len_bytes) - ETHERNET_BYTES as u32;
            *start = *start & (0xFF00_0000 | ECN) | dscp << (CLASS_SHIFT + DSCP_SHIFT) | ip_bytes;
            self.0[PORTS + 2 + REQUEST_BYTES / 4..].fill(0);
        }
        self.0[IP_CHECKSUM] &= 0xFFFF_0000;
        let halves =
            self.0[IP_START..=DESTINATION].iter().map(|word| (word >> 16) + (word & 0xFFFF));
        let sum: u32 = halves.sum();
        self.0[IP_CHECKSUM] |= !sum.wrapping_add(sum.rotate_left(16)) >> 16;
    }
}

/// All the frames under way. Each is in a finite queue or on a link, which bounds them.
#[derive(Default)]
pub(super) struct Frames {
    pub(super) labels: Vec<Label>,
    pub(super) heads: Vec<Head>,
    free: Vec<FrameId>,
}

impl Frames {
    pub(super) fn take(&mut self) -> FrameId {
        self.free.pop().unwrap_or_else(|| {
            self.labels.push(Label::default());
            self.heads.push(Head([0; _]));
            self.labels.len() as FrameId - 1
        })
    }

    pub(super) fn release(&mut self, frame: FrameId) {
        self.free.push(frame);
    }
}
