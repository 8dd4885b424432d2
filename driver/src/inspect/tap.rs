//! Streams of records from the firmware.

use std::fmt;
use std::time::{Duration, SystemTime};

use uenic_firmware::wire::net::ETHERNET_BYTES;
use uenic_firmware_iface::inspect::{self as iface, FrameRecord, TraceRecord};
use uenic_regs::{Readable, Registers, identity};

use super::{CapturedFrame, TraceEvent};
use crate::device::port::LARGEST_LINK_MTU;
use crate::manage::{Manager, TapReader};
use crate::{Error, Result};

/// A ring is pinned, and 8 MiB is a common limit on that. This holds 512 frames of an MTU of 9000.
const RING_BYTES: usize = 4608 << 10;
const MAX_SLOTS_LOG2: u8 = 14;

/// A running trace or capture. It never holds traffic up: what is not read in time is dropped, and
/// counted. Dropping it ends it.
pub struct Tap<Record> {
    reader: TapReader,
    slot_bytes: usize,
    /// How much of a slot was asked for.
    wanted_bytes: usize,
    decode: fn(&[u8], SystemTime) -> Option<Record>,
    /// When the firmware's clock started. It is fixed once for each owner, so that time never goes back.
    zero: Option<SystemTime>,
    dropped: u64,
}

/// # Taps
///
/// A device has one trace and one capture at a time.
impl Manager {
    /// Starts recording each send, ACK, NACK and resend of the data packets that the device sends.
    pub fn trace(&self) -> Result<Tap<TraceEvent>> {
        Tap::start(self, iface::Tap::Trace, size_of::<TraceRecord>(), TraceEvent::decode)
    }

    /// Starts recording frames in both directions, also those that the firmware makes itself. Of
    /// each it keeps the first `snap_bytes`, or all.
    pub fn capture(&self, snap_bytes: Option<usize>) -> Result<Tap<CapturedFrame>> {
        self.check_mirror()?;
        let longest = ETHERNET_BYTES + usize::from(self.port()?.mtu.min(LARGEST_LINK_MTU));
        let wanted_bytes = size_of::<FrameRecord>() + snap_bytes.unwrap_or(longest).min(longest);
        Tap::start(self, iface::Tap::Capture, wanted_bytes, CapturedFrame::decode)
    }

    /// Without a mirror, a capture would silently lack all that was sent.
    fn check_mirror(&self) -> Result<()> {
        if !self.is_card() {
            return Ok(());
        }
        let card = self.card()?;
        let capabilities = Registers::new(&card).identity().capabilities();
        if !capabilities.is_set(identity::CAPABILITIES::MIRROR) && self.info()?.offload {
            return Err(Error::Unsupported(
                "this card cannot show the frames that it sends; to capture, run the application with offload off"
                    .into(),
            ));
        }
        card.check()
    }
}

impl<Record> Tap<Record> {
    fn start(
        manager: &Manager,
        kind: iface::Tap,
        wanted_bytes: usize,
        decode: fn(&[u8], SystemTime) -> Option<Record>,
    ) -> Result<Self> {
        let slot_bytes = wanted_bytes.next_multiple_of(size_of::<u32>());
        let slots_log2 = MAX_SLOTS_LOG2.min((RING_BYTES / slot_bytes).ilog2() as u8);
        let reader = manager.tap(kind, slot_bytes as u16, slots_log2)?;
        Ok(Self { reader, slot_bytes, wanted_bytes, decode, zero: None, dropped: 0 })
    }

    /// The next records, oldest first; none if there are none yet. The tap follows the device from
    /// one application to the next, each of which waits up to a second for it to be read.
    pub fn read(&mut self) -> Result<Vec<Record>> {
        let drained = self.reader.drain()?;
        // The firmware's count has 32 bits, and wraps.
        self.dropped += u64::from(drained.dropped.wrapping_sub(self.dropped as u32));
        if drained.restarted {
            self.zero = None;
        }
        let zero = *self.zero.get_or_insert_with(|| {
            let zero = SystemTime::now().checked_sub(Duration::from_nanos(drained.now_ns));
            zero.unwrap_or(SystemTime::UNIX_EPOCH)
        });
        let slots = drained.slots.chunks_exact(self.slot_bytes);
        Ok(slots.filter_map(|slot| (self.decode)(&slot[..self.wanted_bytes], zero)).collect())
    }

    /// Stops recording. What has been recorded can still be [read](Self::read).
    pub fn stop(&mut self) -> Result<()> {
        self.reader.stop()
    }

    /// How many records were lost, up to the last [`read`](Self::read).
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

impl<Record> fmt::Debug for Tap<Record> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").field("dropped", &self.dropped).finish_non_exhaustive()
    }
}
