//! The ring of a [tap](uenic_firmware_iface::inspect), in the owner's DMA memory.

use std::sync::Arc;

use uenic_firmware_iface::admin::{AdminStatus, Command, PollTap, StartTap, StopTap};
use uenic_firmware_iface::inspect::TapProgress;
use zerocopy::FromBytes;

use super::protocol::{MAX_DATA_BYTES, Progress};
use crate::device::shared::{Shared, refused};
use crate::dma::RingMemory;
use crate::{Device, Error, Result};

const MAX_RING_BYTES: u64 = 8 << 20;
/// They are the owner's pinned memory. Of each kind, one may record while a stopped one is read.
pub(super) const MAX_RINGS: usize = 4;

pub(super) struct TapRing {
    tap: u8,
    slot_bytes: usize,
    slots: u32,
    consumed: u32,
    /// As the latest drain saw it.
    written: u32,
    /// How it stood when it was stopped.
    end: Option<TapProgress>,
    /// The device's, when the firmware started on the ring. Each starts at the first slot.
    restarts: u32,
    /// By earlier firmware, and by this one.
    dropped: (u32, u32),
    memory: RingMemory,
    device: Arc<Shared>,
}

impl TapRing {
    pub(super) fn start(
        device: &Device,
        name: &str,
        tap: u8,
        slot_bytes: u16,
        slots_log2: u8,
    ) -> Result<Self> {
        let ring_bytes = u64::from(slot_bytes) << slots_log2.min(32);
        if !(1..=MAX_RING_BYTES).contains(&ring_bytes) {
            return Err(Error::InvalidArgument(format!(
                "a tap's ring has at most {} MiB, and is not empty; 2^{slots_log2} slots of {slot_bytes} bytes will not do",
                MAX_RING_BYTES >> 20
            )));
        }
        let device = Arc::clone(&device.shared);
        let memory = RingMemory::new(&device.nic, ring_bytes as usize)?;
        let (address, slots) = (memory.iova().into(), 1 << slots_log2);
        let restarts = device.restarts();
        match device.ask(&StartTap { address, slot_bytes: slot_bytes.into(), slots_log2, tap })? {
            Ok(_) => {
                let slot_bytes = slot_bytes.into();
                Ok(Self {
                    tap,
                    slot_bytes,
                    slots,
                    consumed: 0,
                    written: 0,
                    end: None,
                    restarts,
                    dropped: (0, 0),
                    memory,
                    device,
                })
            }
            Err(AdminStatus::Busy) => Err(Self::taken(name)),
            Err(status) => Err(refused::<StartTap>(status)),
        }
    }

    pub(super) fn taken(device: &str) -> Error {
        Error::InUse {
            device: device.into(),
            cause: "another capture or trace is running, and there can be one of each".into(),
            remedy: "stop that first".into(),
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.consumed == self.written
    }

    /// Copies out the oldest records, whose slots the next call gives back to the firmware.
    pub(super) fn drain(&mut self) -> Result<(Progress, Vec<u8>)> {
        let tap = self.tap;
        let poll = |consumed: u32| PollTap { consumed: consumed.into(), tap, reserved: [0; 3] };
        let progress = self.end.map_or_else(|| self.ask(poll), Ok)?;
        let waiting = progress.written.get().wrapping_sub(self.consumed);
        if waiting > self.slots {
            return Err(Error::Unsupported(format!(
                "the firmware claims {waiting} records in a ring of {}",
                self.slots
            )));
        }
        self.written = progress.written.get();
        let count = (waiting as usize).min(MAX_DATA_BYTES / self.slot_bytes);
        let mut records = vec![0; count * self.slot_bytes];
        for record in records.chunks_exact_mut(self.slot_bytes) {
            self.memory.copy_out((self.consumed % self.slots) as usize * self.slot_bytes, record);
            self.consumed = self.consumed.wrapping_add(1);
        }
        self.dropped.1 = progress.dropped.get();
        let dropped = self.dropped.0.wrapping_add(self.dropped.1);
        Ok((Progress { dropped, now_ns: progress.now_ns.get() }, records))
    }

    /// Afterwards the firmware no longer touches the ring: it said so, or it has been stopped.
    pub(super) fn stop(&mut self) -> Result<()> {
        if self.end.is_none() {
            let stop = StopTap { tap: self.tap, reserved: [0; 3] };
            let end = self.ask(|_| stop);
            self.end = Some(end.map_err(|error| self.device.fail(error.to_string()))?);
        }
        Ok(())
    }

    /// `command` is given the count of records consumed.
    fn ask<C: Command>(&mut self, command: impl Fn(u32) -> C) -> Result<TapProgress> {
        let body = loop {
            match self.device.ask_since(self.restarts, &command(self.consumed))? {
                Some(answer) => break answer.map_err(refused::<C>)?,
                None => {
                    let unread = self.written.wrapping_sub(self.consumed);
                    let dropped = self.dropped.0.wrapping_add(self.dropped.1).wrapping_add(unread);
                    (self.restarts, self.dropped) = (self.device.restarts(), (dropped, 0));
                    (self.consumed, self.written) = (0, 0);
                }
            }
        };
        Ok(TapProgress::read_from_prefix(&body).expect("the progress fits in a reply").0)
    }
}

impl Drop for TapRing {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
