//! What goes wrong on the fabric, by chance or by script, and the count of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use oorandom::Rand64;
use uenic_firmware::wire::net::ETHERNET_BYTES;

use crate::packet::{Packet, PacketKind};
use crate::port::past_tag;

/// The chance of each fault, from 0 to 1. Each is drawn for every packet, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The packet vanishes.
    pub loss: f64,
    /// It arrives twice.
    pub duplicate: f64,
    /// One bit of an IP packet flips, as inside a switch, where no FCS protects it.
    pub corrupt: f64,
    /// It is held up for as much as a round trip.
    pub reorder: f64,
}

/// A chance in [`Faults`] is not a probability.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the {name} rate is {value}; give a probability from 0 to 1, such as 0.05 for 5%")]
pub struct FaultsError {
    name: &'static str,
    value: f64,
}

/// What the fabric has done with the packets it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FabricStats {
    /// Packets put on the fabric, whatever became of them.
    pub carried: u64,
    /// Packets dropped, by chance, by script or as longer than the path MTU.
    pub lost: u64,
    /// Packets that were copied.
    pub duplicated: u64,
    /// Packets that had a bit flipped.
    pub corrupted: u64,
    /// Packets that were held up.
    pub reordered: u64,
    /// Packets dropped because a port's queue was full.
    pub overflowed: u64,
    /// The data packets among `lost` and `corrupted`.
    pub lost_data: u64,
    /// The ACKs among `lost` and `corrupted`.
    pub lost_acks: u64,
    /// The rest of `lost` and `corrupted`.
    pub lost_other: u64,
    /// Packets that met a cut or a split. They are not among `lost`.
    pub cut_off: u64,
    /// Copies that were made to arrive late. They are not among `duplicated`.
    pub late_copies: u64,
    /// Accesses of a card to memory that was not mapped for it.
    pub stray_dma: u64,
}

impl FabricStats {
    fn lost_of(&mut self, kind: PacketKind) -> &mut u64 {
        match kind {
            PacketKind::Data => &mut self.lost_data,
            PacketKind::Ack => &mut self.lost_acks,
            _ => &mut self.lost_other,
        }
    }
}

pub(crate) type Filter = Box<dyn FnMut(&Packet<'_>) -> bool + Send>;

/// What becomes of a packet that is not lost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fate {
    pub(crate) duplicated: bool,
    pub(crate) extra_delay_ns: u64,
}

pub(crate) struct Injector {
    pub(crate) filter: Option<Filter>,
    pub(crate) path_mtu: Option<u16>,
    random: Rand64,
    faults: Faults,
    max_delay_ns: u64,
    /// The chance of a late copy, and its longest delay.
    late_copies: (f64, u64),
    seen: BTreeMap<PacketKind, u64>,
    /// The values of `seen` at which a packet is dropped.
    doomed: BTreeSet<(PacketKind, u64)>,
}

impl Injector {
    pub(crate) fn new(seed: u64, max_delay_ns: u64) -> Self {
        Self {
            filter: None,
            path_mtu: None,
            random: Rand64::new(seed.into()),
            faults: Faults::default(),
            max_delay_ns,
            late_copies: (0.0, 0),
            seen: BTreeMap::new(),
            doomed: BTreeSet::new(),
        }
    }

    pub(crate) fn set_faults(&mut self, faults: Faults) -> Result<(), FaultsError> {
        let Faults { loss, duplicate, corrupt, reorder } = faults;
        for (name, value) in
            [("loss", loss), ("duplicate", duplicate), ("corrupt", corrupt), ("reorder", reorder)]
        {
            check_chance(name, value)?;
        }
        self.faults = faults;
        Ok(())
    }

    pub(crate) fn set_late_copies(&mut self, chance: f64, max_ns: u64) -> Result<(), FaultsError> {
        check_chance("late duplicate", chance).map(|()| self.late_copies = (chance, max_ns))
    }

    /// How late a copy of the next frame arrives, if one does.
    pub(crate) fn late_copy_ns(&mut self) -> Option<u64> {
        let (chance, max_ns) = self.late_copies;
        self.happens(chance).then(|| self.random.rand_range(0..max_ns + 1))
    }

    pub(crate) fn drop_nth(&mut self, kind: PacketKind, n: u64) {
        if n > 0 {
            self.doomed.insert((kind, self.seen.get(&kind).unwrap_or(&0).saturating_add(n)));
        }
    }

    /// Decides what happens to a frame, and corrupts it if that is to happen. `None` if it is lost.
    pub(crate) fn judge(
        &mut self,
        frame: &mut [u8],
        from: Option<usize>,
        now_ns: u64,
        stats: &mut FabricStats,
    ) -> Option<Fate> {
        let packet = Packet::new(frame, from, now_ns);
        let kind = packet.kind();
        let is_too_long = |mtu: u16| ip_extent(frame).is_some_and(|ip| ip.len() > mtu.into());
        if self.is_scripted(&packet)
            || self.path_mtu.is_some_and(is_too_long)
            || self.happens(self.faults.loss)
        {
            stats.lost += 1;
            *stats.lost_of(kind) += 1;
            return None;
        }
        if self.happens(self.faults.corrupt)
            && let Some(bytes) = ip_extent(frame)
        {
            let bit = self.random.rand_range(bytes.start as u64 * 8..bytes.end as u64 * 8);
            frame[bit as usize / 8] ^= 1 << (bit % 8);
            stats.corrupted += 1;
            *stats.lost_of(kind) += 1;
        }
        let mut fate = Fate { duplicated: self.happens(self.faults.duplicate), extra_delay_ns: 0 };
        stats.duplicated += u64::from(fate.duplicated);
        if self.happens(self.faults.reorder) {
            fate.extra_delay_ns = self.random.rand_range(1..self.max_delay_ns + 1);
            stats.reordered += 1;
        }
        Some(fate)
    }

    /// The filter and the counts both see every packet, whichever of them drops it.
    fn is_scripted(&mut self, packet: &Packet<'_>) -> bool {
        let seen = self.seen.entry(packet.kind()).or_default();
        *seen += 1;
        let counted_out = self.doomed.remove(&(packet.kind(), *seen));
        // Taken out, so that a filter that panics is not run again by the drops that follow.
        let mut filter = self.filter.take();
        let is_picked = filter.as_mut().is_some_and(|filter| filter(packet));
        self.filter = filter;
        is_picked || counted_out
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.rand_float() < chance
    }
}

fn check_chance(name: &'static str, value: f64) -> Result<(), FaultsError> {
    if (0.0..=1.0).contains(&value) { Ok(()) } else { Err(FaultsError { name, value }) }
}

/// Where a frame's IP packet lies, whatever its protocol. Padding is not part of it.
fn ip_extent(frame: &[u8]) -> Option<Range<usize>> {
    const IPV6_BYTES: usize = 40;
    let start = ETHERNET_BYTES + frame.len() - past_tag(frame).len();
    // The ethertype, then the start of the IP header.
    let (uncounted_bytes, length) = match *frame.get(start - 2..)?.first_chunk()? {
        [0x08, 0x00, _, _, high, low, _, _] => (0, [high, low]),
        [0x86, 0xDD, _, _, _, _, high, low] => (IPV6_BYTES, [high, low]),
        _ => return None,
    };
    let end = frame.len().min(start + uncounted_bytes + usize::from(u16::from_be_bytes(length)));
    (end > start).then_some(start..end)
}
