//! Streams a trace, or captured frames, into rings in host memory.

use core::num::NonZeroU32;

use uenic_firmware_iface::admin::{AdminStatus, PollTap, StartTap};
use uenic_firmware_iface::inspect::{self, FrameRecord, Tap, TapProgress, TraceRecord};
use uenic_firmware_iface::queue::MAX_DEPTH_LOG2;
use uenic_transport::Instant;
use uenic_transport::trace::{Event, Reason, Step};
use zerocopy::IntoBytes;

use crate::Datapath;
use crate::admin::require;
use crate::datapath::{FrameWord, HostSpan};

struct Ring {
    slots: NonZeroU32,
    address: u64,
    slot_bytes: u32,
    written: u32,
    consumed: u32,
    dropped: u32,
}

impl Ring {
    /// The address of the next slot, if the host has finished with it.
    fn take_slot(&mut self) -> Option<u64> {
        if self.written.wrapping_sub(self.consumed) >= self.slots.get() {
            self.dropped = self.dropped.wrapping_add(1);
            return None;
        }
        let slot = self.written & (self.slots.get() - 1);
        self.written = self.written.wrapping_add(1);
        Some(self.address + u64::from(slot) * u64::from(self.slot_bytes))
    }

    fn progress(&self, now: Instant) -> TapProgress {
        TapProgress {
            written: self.written.into(),
            dropped: self.dropped.into(),
            now_ns: now.0.into(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Taps {
    trace: Option<Ring>,
    capture: Option<Ring>,
}

impl Taps {
    fn ring(&mut self, code: u8) -> Result<&mut Option<Ring>, AdminStatus> {
        match Tap::from_code(code).ok_or(AdminStatus::Unsupported)? {
            Tap::Trace => Ok(&mut self.trace),
            Tap::Capture => Ok(&mut self.capture),
        }
    }

    pub(crate) fn start(&mut self, command: &StartTap) -> Result<(), AdminStatus> {
        let (address, slot_bytes) = (command.address.get(), u32::from(command.slot_bytes.get()));
        let is_trace = command.tap == Tap::Trace as u8;
        let record_bytes =
            if is_trace { size_of::<TraceRecord>() } else { size_of::<FrameRecord>() };
        let ring = self.ring(command.tap)?;
        require(command.slots_log2 <= MAX_DEPTH_LOG2 && slot_bytes as usize >= record_bytes)?;
        require(address.is_multiple_of(4) && slot_bytes.is_multiple_of(4))?;
        require(address.checked_add(u64::from(slot_bytes) << command.slots_log2).is_some())?;
        if ring.is_some() {
            return Err(AdminStatus::Busy);
        }
        let slots =
            NonZeroU32::new(1 << command.slots_log2).ok_or(AdminStatus::IllegalParameter)?;
        *ring = Some(Ring { address, slot_bytes, slots, written: 0, consumed: 0, dropped: 0 });
        Ok(())
    }

    pub(crate) fn poll(
        &mut self,
        now: Instant,
        command: &PollTap,
    ) -> Result<TapProgress, AdminStatus> {
        let ring = self.ring(command.tap)?.as_mut().ok_or(AdminStatus::IllegalParameter)?;
        let newly = command.consumed.get().wrapping_sub(ring.consumed);
        require(newly <= ring.written.wrapping_sub(ring.consumed))?;
        ring.consumed = command.consumed.get();
        Ok(ring.progress(now))
    }

    pub(crate) fn stop(&mut self, now: Instant, code: u8) -> Result<TapProgress, AdminStatus> {
        Ok(self.ring(code)?.take().ok_or(AdminStatus::IllegalParameter)?.progress(now))
    }

    #[inline(always)]
    pub(crate) fn is_tracing(&self) -> bool {
        self.trace.is_some()
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn trace(&mut self, event: &Event, datapath: &mut impl Datapath) {
        datapath.trace(*event);
        if let Some(address) = self.trace.as_mut().and_then(Ring::take_slot) {
            datapath.publish(address, record_of(datapath.now(), event).as_bytes());
        }
    }

    /// Copies the oldest frame, if a capture runs.
    pub(crate) fn capture(&mut self, now: Instant, frame: FrameWord, datapath: &mut impl Datapath) {
        let Some(ring) = &mut self.capture else { return };
        let Some(address) = ring.take_slot() else { return };
        let record_bytes = size_of::<FrameRecord>() as u32;
        let len_bytes = (ring.slot_bytes - record_bytes).min(frame.len_bytes());
        datapath.place(0, HostSpan { address: address + u64::from(record_bytes), len_bytes });
        let record = FrameRecord {
            time_ns: now.0.into(),
            frame_bytes: (frame.len_bytes() as u16).into(),
            kept_bytes: (len_bytes as u16).into(),
            is_outbound: (frame.is_mirrored() && frame.domain() == 0).into(),
            reserved: [0; _],
        };
        datapath.publish(address, record.as_bytes());
    }
}

fn record_of(now: Instant, event: &Event) -> TraceRecord {
    let former = event.former_entropy;
    let (step, path, code) = match event.step {
        Step::Sent { entropy } => (inspect::Step::Sent, entropy, 0),
        Step::Acked => (inspect::Step::Acked, former, 0),
        Step::Nacked { code } => (inspect::Step::Nacked, former, code),
        Step::Resent { entropy, reason } => {
            let step = match reason {
                Reason::Overtaken => inspect::Step::ResentOvertaken,
                Reason::Probe => inspect::Step::ResentProbe,
                Reason::Timeout => inspect::Step::ResentTimeout,
                Reason::Nack => inspect::Step::ResentNack,
            };
            (step, entropy, 0)
        }
    };
    let (peer, state) = (event.peer, event.path);
    TraceRecord {
        time_ns: now.0.into(),
        ip: peer.octets(),
        port: peer.port.into(),
        context: event.context.into(),
        psn: event.psn.0.into(),
        step: step as u8,
        code,
        path: path.into(),
        former_path: former.into(),
        silent_rounds: u16::from(state.silent_rounds).into(),
        age_ns: event.age_ns.into(),
        round_trip_ns: state.round_trip_ns.into(),
        reorder_window_ns: state.reorder_window_ns.into(),
        timeout_ns: state.timeout_ns.into(),
        in_flight_bytes: state.in_flight_bytes.into(),
        window_bytes: state.window_bytes.into(),
    }
}
