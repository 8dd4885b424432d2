//! Questions to whichever firmware runs the transport, its taps, and its retained memory.

use uenic_firmware_iface::admin::{AdminStatus, BODY_BYTES, Command};
use uenic_firmware_iface::inspect::Tap;
use uenic_firmware_iface::retained::{self, Memory};

use super::Manager;
use crate::Result;
use crate::admin::REPORT_BYTES;
use crate::control::{Progress, Request};

/// What an admin command gave back.
pub(crate) struct Answer {
    pub(crate) body: [u8; BODY_BYTES],
    /// The admin block from `COUNTERS_OFFSET` on.
    pub(crate) report: Vec<u8>,
}

/// A running tap. Dropping it stops it.
pub(crate) struct TapReader {
    manager: Manager,
    tap: u8,
    slot_bytes: usize,
}

pub(crate) struct Drained {
    /// Whole slots, oldest first.
    pub(crate) slots: Vec<u8>,
    /// Records lost to a full ring since the tap started; wraps.
    pub(crate) dropped: u32,
    /// The firmware's time, on the scale of the records.
    pub(crate) now_ns: u64,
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
        let tap = tap as u8;
        self.call(&Request::StartTap { tap, slot_bytes, slots_log2 })?;
        Ok(TapReader { manager: self.clone(), tap, slot_bytes: slot_bytes.into() })
    }

    /// The card's retained memory, or with no card, the fallback's.
    pub(crate) fn retained(&self) -> Result<Box<Memory>> {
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
        let reply = self.manager.call(&Request::DrainTap { tap: self.tap })?;
        let progress = reply.value().filter(|_| reply.bytes.len().is_multiple_of(self.slot_bytes));
        let Progress { dropped, now_ns } = progress.ok_or_else(|| self.manager.nonsense())?;
        Ok(Drained { slots: reply.bytes, dropped, now_ns })
    }

    /// Ends the recording. What was recorded can still be drained.
    pub(crate) fn stop(&mut self) -> Result<()> {
        self.manager.call(&Request::StopTap { tap: self.tap }).map(drop)
    }
}

impl Drop for TapReader {
    fn drop(&mut self) {
        // If the owner cannot be told, the tap has gone with the connection.
        let _ = self.manager.call(&Request::FreeTap { tap: self.tap });
    }
}
