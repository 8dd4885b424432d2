//! Questions to whichever firmware runs the transport, its taps, and its retained memory.

use uenic_firmware_iface::admin::{AdminStatus, BODY_BYTES, Command};
use uenic_firmware_iface::inspect::Tap;
use uenic_firmware_iface::retained::{self, Memory};

use super::Manager;
use crate::Result;
use crate::control::{Progress, Request};
use crate::device::admin::REPORT_BYTES;

/// What an admin command gave back.
pub(crate) struct Answer {
    pub(crate) body: [u8; BODY_BYTES],
    /// The admin block from `COUNTERS_OFFSET` on.
    pub(crate) report: Vec<u8>,
}

/// A running tap, which follows the device from one owner to the next. Dropping it stops it.
pub(crate) struct TapReader {
    manager: Manager,
    tap: u8,
    slot_bytes: u16,
    slots_log2: u8,
    /// The link's, when the tap was last started.
    epoch: u64,
    is_stopped: bool,
    /// By former owners.
    dropped_before: u32,
    dropped: u32,
    now_ns: u64,
}

pub(crate) struct Drained {
    /// Whole slots, oldest first.
    pub(crate) slots: Vec<u8>,
    /// Records lost to a full ring since the tap started; wraps.
    pub(crate) dropped: u32,
    /// The firmware's time, on the scale of the records.
    pub(crate) now_ns: u64,
    /// The device has a new owner, whose firmware may keep another time.
    pub(crate) restarted: bool,
}

impl Manager {
    /// Runs a command that makes and destroys nothing. The inner error is the firmware's refusal.
    pub(crate) fn ask<C: Command>(&self, command: &C) -> Result<Result<Answer, AdminStatus>> {
        let body = command.as_bytes().into();
        let reply = self.call(&Request::Ask { opcode: C::OPCODE as u8, body })?;
        match (reply.value().and_then(AdminStatus::from_code), reply.bytes.split_first_chunk()) {
            (Some(AdminStatus::Ok), Some((&body, report))) if report.len() == REPORT_BYTES => {
                Ok(Ok(Answer { body, report: report.into() }))
            }
            (Some(AdminStatus::Ok) | None, _) => Err(self.nonsense()),
            (Some(refusal), _) => Ok(Err(refusal)),
        }
    }

    /// Starts a tap with a ring of `1 << slots_log2` slots, in the owner's memory.
    pub(crate) fn tap(&self, tap: Tap, slot_bytes: u16, slots_log2: u8) -> Result<TapReader> {
        self.refuse_tenant("trace or capture")?;
        let tap = tap as u8;
        let epoch = self.start_tap(tap, slot_bytes, slots_log2)?;
        Ok(TapReader {
            manager: self.clone(),
            tap,
            slot_bytes,
            slots_log2,
            epoch,
            is_stopped: false,
            dropped_before: 0,
            dropped: 0,
            now_ns: 0,
        })
    }

    fn start_tap(&self, tap: u8, slot_bytes: u16, slots_log2: u8) -> Result<u64> {
        self.call(&Request::StartTap { tap, slot_bytes, slots_log2 }).map(|_| self.0.epoch())
    }

    /// The card's retained memory, or with no card, the fallback's.
    pub(crate) fn retained(&self) -> Result<Box<Memory>> {
        self.refuse_tenant("read the firmware's log")?;
        if !self.is_card() {
            return self.host_retained()?.ok_or_else(|| self.nonsense());
        }
        let (card, mut memory) = (self.card()?, Box::new([0; retained::BYTES / 4]));
        card.read_block(uenic_regs::retained::OFFSET, &mut *memory);
        card.check().map(|()| memory)
    }

    /// The retained memory of the firmware that runs on the host, if one does.
    pub(crate) fn host_retained(&self) -> Result<Option<Box<Memory>>> {
        let reply = self.call(&Request::HostRetained)?;
        if !reply.value::<bool>().ok_or_else(|| self.nonsense())? {
            return Ok(None);
        }
        let mut memory = Box::new([0; retained::BYTES / 4]);
        self.unpack(&reply.bytes, &mut *memory).map(|()| Some(memory))
    }
}

impl TapReader {
    /// Takes the oldest records, up to a few megabytes of them. It does not wait for any.
    pub(crate) fn drain(&mut self) -> Result<Drained> {
        let drain = Request::DrainTap { tap: self.tap };
        let (reply, restarted) = match self.manager.call(&drain) {
            Err(_) if self.has_lost_owner() && self.is_stopped => {
                let (dropped, now_ns) = (self.dropped, self.now_ns);
                return Ok(Drained { slots: Vec::new(), dropped, now_ns, restarted: false });
            }
            Err(_) if self.has_lost_owner() => {
                self.epoch = self.manager.start_tap(self.tap, self.slot_bytes, self.slots_log2)?;
                self.dropped_before = self.dropped;
                (self.manager.call(&drain)?, true)
            }
            reply => (reply?, false),
        };
        let is_whole = reply.bytes.len().is_multiple_of(self.slot_bytes.into());
        let progress = reply.value().filter(|_| is_whole);
        let Progress { dropped, now_ns } = progress.ok_or_else(|| self.manager.nonsense())?;
        (self.dropped, self.now_ns) = (self.dropped_before.wrapping_add(dropped), now_ns);
        Ok(Drained { slots: reply.bytes, dropped: self.dropped, now_ns, restarted })
    }

    /// Ends the recording. What was recorded can still be drained.
    pub(crate) fn stop(&mut self) -> Result<()> {
        self.is_stopped = true;
        match self.manager.call(&Request::StopTap { tap: self.tap }) {
            Err(_) if self.has_lost_owner() => Ok(()),
            reply => reply.map(drop),
        }
    }

    fn has_lost_owner(&self) -> bool {
        self.epoch != self.manager.0.epoch()
    }
}

impl Drop for TapReader {
    fn drop(&mut self) {
        // If the owner cannot be told, the tap has gone with the connection.
        let _ = self.manager.call(&Request::FreeTap { tap: self.tap });
    }
}
