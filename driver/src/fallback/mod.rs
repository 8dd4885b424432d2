//! The software fallback: the card's firmware, run on the host, over UDP sockets or over a card's
//! raw Ethernet queue.

mod cipher;
mod datapath;
mod engine;
mod habits;
mod memory;
mod mirror;
#[cfg(test)]
pub(crate) mod models;
mod raw;
mod reach;
mod running;
mod soft_nic;
mod udp;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use memory::Lent;
pub(crate) use raw::{in_place_of_card, over_raw_queue};
pub(crate) use reach::Reach;
pub(crate) use udp::{over_sockets, udp_window_bytes};
use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, HostSpan, PortSettings};
use uenic_firmware::wire::net::{Datagram, Hop};
use uenic_regs::Bus;

use crate::device::shared::Shared;
use crate::{Hindrance, HostCounters, Port, Result};

/// Carries the engine's frames. Nothing here blocks, or moves virtual time.
trait Wire: Send + 'static {
    /// See [`Datapath::ROUTED`](uenic_firmware::Datapath::ROUTED).
    const ROUTED: bool;

    /// Each send is so costly that it pays to guess the application's [habits].
    const HOLDS_BACK: bool = false;

    fn settings(&self) -> PortSettings;

    /// The vectors of the card whose place the engine takes, if it does.
    fn inherited_vectors(&self) -> Option<&[OwnedFd]> {
        None
    }

    /// Turns an IOVA into a pointer, which it is already unless the engine takes a card's place.
    #[inline]
    fn locate(&self, span: HostSpan) -> Option<HostSpan> {
        Some(span)
    }

    /// Readable when there may be news, once [`prepare_to_sleep`](Self::prepare_to_sleep) agreed.
    fn news(&self) -> BorrowedFd<'_>;

    /// Returns whether it is safe to sleep on [`news`](Self::news).
    fn prepare_to_sleep(&mut self) -> bool {
        true
    }

    /// Comes before each run of the firmware that will ask for frames.
    fn start_receiving(&mut self);

    /// Whether frames are waiting that [`news`](Self::news) will not announce.
    fn has_frames(&self) -> bool;

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame>;

    /// The oldest frame, from `offset_bytes` on.
    fn frame_from(&mut self, offset_bytes: usize) -> &[u8];

    /// The oldest frame has these headers, and has proved genuine although it has no CRC.
    fn trust(&mut self, _datagram: &Datagram) {}

    fn release_frame(&mut self);

    fn can_transmit(&mut self) -> bool {
        true
    }

    /// The frame may wait for [`flush`](Self::flush).
    fn transmit(&mut self, head: &[u8], payload: Lent, egress: Egress);

    /// Transmits a datagram whose payload `build` appends, given the headers that it really gets.
    fn transmit_built(
        &mut self,
        hop: &Hop,
        datagram: Datagram,
        loop_back: bool,
        build: impl FnOnce(&Datagram, &mut Vec<u8>),
    ) {
        let start = datagram.payload_offset();
        let mut frame = Vec::with_capacity(start + usize::from(datagram.payload_bytes));
        frame.resize(start, 0);
        datagram.emit(hop, &mut frame);
        build(&datagram, &mut frame);
        self.transmit(&frame, Lent::default(), Egress { loop_back, ..Egress::default() });
    }

    /// Gives the copy of the frame last transmitted the source that it really left from.
    fn address_as_sent(&mut self, _frame: &mut [u8]) {}

    /// Finishes with every payload that it still holds.
    fn return_payloads(&mut self) {}

    /// The frame last transmitted is an answer.
    fn mark_as_reply(&mut self) {}

    /// Whether one answer, and nothing else, has been transmitted since the last flush.
    fn has_lone_reply(&self) -> bool {
        false
    }

    /// Has that answer wait for the next [`flush`](Self::flush), and leave last.
    fn hold_back(&mut self) {}

    fn flush_all_but_held(&mut self) {
        self.flush();
    }

    fn flush(&mut self);
}

/// What lies under a [`Wire`], for the questions that are not about frames.
trait Uplink: Send + Sync + 'static {
    fn registers(&self) -> Option<&dyn Bus> {
        None
    }

    fn beneath(&self) -> Option<Arc<Shared>> {
        None
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        Vec::new()
    }

    fn note_parameters(&self) {}

    fn port(&self) -> Result<Port>;

    fn set_port(&self, port: &Port) -> Result<()>;

    /// Says what is wrong, if anything. It reads no register while all is well.
    fn watch(&self) -> Result<(), String> {
        Ok(())
    }

    fn count_bus_use(&self, counters: &mut HostCounters);
}
