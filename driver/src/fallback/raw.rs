//! Frames through a card's raw queue. To the card, this is an application like any other.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use uenic_firmware::Profile;
use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, HostSpan, PortSettings};
use uenic_firmware::hosted::{frame_is_sealed, seal_frame};
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::wire::net::ETHERNET_BYTES;
use uenic_firmware_iface::admin::Service;
use uenic_regs::Bus;

use super::memory::Lent;
use super::soft_nic::SoftNic;
use super::{Reach, Uplink, Wire};
use crate::device::port::LARGEST_LINK_MTU;
use crate::device::shared::Shared;
use crate::nic::Nic;
use crate::{
    Buffer, CompletionQueue, Device, Endpoint, EndpointConfig, Error, Hindrance, HostCounters,
    Operation, Options, Port, Result,
};

const FRAME_BYTES: usize = ETHERNET_BYTES + LARGEST_LINK_MTU as usize;
/// More than a window of the shortest packets.
const RECEIVE_BUFFERS: usize = 1024;
const SEND_BUFFERS: usize = 256;
/// Data takes only enough send buffers to keep the wire busy; the rest are for ACKs.
const DATA_BUFFERS: usize = 48;
/// One frame draws at most two replies.
const REPLY_BUFFERS: usize = 2;
/// How long the last frames are given to leave.
const CLOSING_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) fn over_raw_queue(card: Device, options: &Options) -> Result<Arc<dyn Nic>> {
    spawn(card, options, None)
}

/// The same for a device that ran on the card until now, and keeps its IOVAs and its vectors.
pub(crate) fn in_place_of_card(
    card: Device,
    options: &Options,
    reach: Arc<Reach>,
) -> Result<Arc<dyn Nic>> {
    spawn(card, options, Some(reach))
}

fn spawn(card: Device, options: &Options, reach: Option<Arc<Reach>>) -> Result<Arc<dyn Nic>> {
    if !card.shared.limits.offers(Service::Raw) {
        return Err(Error::Unsupported(
            "the card's firmware has no raw queue, so the transport cannot run on the host".into(),
        ));
    }
    let (wire, clock) =
        (RawQueue::open(&card, reach.clone())?, Arc::clone(card.shared.nic.clock()));
    SoftNic::spawn(
        wire,
        Card { device: card.shared, reach },
        &options.size(Profile::HOST_ON_CARD)?,
        clock,
    )
}

enum Arrival {
    FromWire(Buffer),
    /// Ours to ourselves, in a send buffer.
    LoopedBack(Buffer),
}

struct RawQueue {
    endpoint: Endpoint,
    completions: CompletionQueue,
    card: Arc<Shared>,
    reach: Option<Arc<Reach>>,
    arrivals: VecDeque<Arrival>,
    /// How many of those are in send buffers.
    looped_back: usize,
    /// The oldest has just been looked at, so the next frame may be its answer.
    is_answering: bool,
    to_repost: Vec<Buffer>,
    to_send: Vec<Buffer>,
    spare: Vec<Buffer>,
}

impl RawQueue {
    fn open(card: &Device, reach: Option<Arc<Reach>>) -> Result<Self> {
        let completions = card.completion_queue(SEND_BUFFERS + RECEIVE_BUFFERS)?;
        let config = EndpointConfig::for_service(Service::Raw).depth(SEND_BUFFERS, RECEIVE_BUFFERS);
        let mut spare = card.buffers(SEND_BUFFERS + RECEIVE_BUFFERS, FRAME_BYTES)?;
        let mut queue = Self {
            endpoint: card.endpoint(&completions, &config)?,
            completions,
            card: Arc::clone(&card.shared),
            reach,
            arrivals: VecDeque::with_capacity(SEND_BUFFERS + RECEIVE_BUFFERS),
            looped_back: 0,
            is_answering: false,
            to_repost: spare.split_off(SEND_BUFFERS),
            to_send: Vec::with_capacity(SEND_BUFFERS),
            spare,
        };
        queue.flush();
        Ok(queue)
    }

    fn collect(&mut self) {
        for completion in self.completions.collect() {
            match (completion.operation, completion.result) {
                (Operation::Receive, Ok(())) => {
                    self.arrivals.push_back(Arrival::FromWire(completion.buffer))
                }
                (Operation::Receive, Err(_)) => self.to_repost.push(completion.buffer),
                _ => self.spare.push(completion.buffer),
            }
        }
    }

    fn can_serve_oldest(&self) -> bool {
        !self.arrivals.is_empty() && self.spare.len() >= REPLY_BUFFERS
    }

    fn oldest(&self) -> Option<&[u8]> {
        self.arrivals
            .front()
            .map(|(Arrival::FromWire(frame) | Arrival::LoopedBack(frame))| &frame[..])
    }
}

impl Wire for RawQueue {
    const ROUTED: bool = false;

    fn settings(&self) -> PortSettings {
        // A card that does not answer gets no address, and is found out by the next `watch`.
        let port = self.card.nic.port().ok();
        let port = port.as_ref();
        PortSettings {
            mac: port.and_then(|port| port.mac).unwrap_or_default(),
            ip: port.map(|port| port.ip.into()).unwrap_or_default(),
            mtu_bytes: port.map_or(0, |port| port.mtu),
            prefix_len: port.map_or(0, |port| port.prefix_len),
            gateway: port.and_then(|port| port.gateway).map(Into::into),
            port_block: None,
        }
    }

    fn inherited_vectors(&self) -> Option<&[OwnedFd]> {
        self.reach.as_ref().map(|_| self.card.nic.vectors())
    }

    #[inline]
    fn locate(&self, span: HostSpan) -> Option<HostSpan> {
        self.reach.as_ref().map_or(Some(span), |reach| reach.locate(span))
    }

    fn news(&self) -> BorrowedFd<'_> {
        self.completions.as_fd()
    }

    fn prepare_to_sleep(&mut self) -> bool {
        // It declines only for a card that has failed, and from that no news will come.
        self.completions.request_interrupt();
        true
    }

    fn start_receiving(&mut self) {
        self.collect();
    }

    fn has_frames(&self) -> bool {
        // The oldest may be waiting for room, which a card that has stopped does not make soon. Any
        // other announces it with its next completion.
        let on_card = SEND_BUFFERS - self.spare.len() - self.looped_back;
        self.can_serve_oldest() && on_card < DATA_BUFFERS
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        self.is_answering = self.can_serve_oldest();
        let frame = self.oldest().filter(|_| self.is_answering)?;
        let visible = frame.len().min(HEAD_BYTES);
        head[..visible].copy_from_slice(&frame[..visible]);
        Some(Frame { len_bytes: frame.len(), crc_ok: frame_is_sealed(frame), ..Frame::default() })
    }

    fn frame_from(&mut self, offset_bytes: usize) -> &[u8] {
        &self.oldest().unwrap_or_default()[offset_bytes..]
    }

    fn release_frame(&mut self) {
        self.is_answering = false;
        match self.arrivals.pop_front() {
            Some(Arrival::FromWire(buffer)) => self.to_repost.push(buffer),
            Some(Arrival::LoopedBack(buffer)) => {
                self.looped_back -= 1;
                self.spare.push(buffer);
            }
            None => {}
        }
    }

    fn can_transmit(&mut self) -> bool {
        // An answer must not wait for the frames behind its request, which wait for that.
        let behind = if std::mem::take(&mut self.is_answering) { self.looped_back } else { 0 };
        SEND_BUFFERS - self.spare.len() - behind < DATA_BUFFERS
    }

    fn transmit(&mut self, head: &[u8], payload: Lent, egress: Egress) {
        // Only a burst of timers can find none; the peer then sees an ACK lost.
        let Some(mut frame) = self.spare.pop() else { return };
        frame.set_len(head.len() + payload.len() + if egress.seal { TRAILER_BYTES } else { 0 });
        frame[..head.len()].copy_from_slice(head);
        frame[head.len()..][..payload.len()].copy_from_slice(&payload);
        if egress.seal {
            seal_frame(&mut frame);
        }
        if egress.loop_back {
            self.looped_back += 1;
            self.arrivals.push_back(Arrival::LoopedBack(frame))
        } else {
            self.to_send.push(frame)
        }
    }

    fn flush(&mut self) {
        // The queues are as deep as there are buffers, so only a failed card refuses one.
        let mut batch = self.endpoint.batch();
        for buffer in self.to_repost.drain(..) {
            let _ = batch.receive(buffer, 0);
        }
        for frame in self.to_send.drain(..) {
            self.spare.extend(batch.send_frame(frame).err().map(|refusal| refusal.buffer));
        }
    }
}

impl Drop for RawQueue {
    fn drop(&mut self) {
        let clock = Arc::clone(self.card.nic.clock());
        let deadline = clock.now() + CLOSING_TIMEOUT;
        loop {
            self.collect();
            while !self.arrivals.is_empty() {
                self.release_frame();
            }
            if self.spare.len() == SEND_BUFFERS
                || clock.now() >= deadline
                || !self.completions.request_interrupt()
            {
                return;
            }
            clock.sleep(&[self.completions.as_fd()], deadline);
        }
    }
}

struct Card {
    device: Arc<Shared>,
    reach: Option<Arc<Reach>>,
}

impl Uplink for Card {
    fn registers(&self) -> Option<&dyn Bus> {
        self.device.nic.registers()
    }

    fn beneath(&self) -> Option<Arc<Shared>> {
        Some(Arc::clone(&self.device))
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        self.device.nic.hindrances()
    }

    fn note_parameters(&self) {
        self.device.nic.note_parameters();
    }

    fn port(&self) -> Result<Port> {
        self.device.nic.port()
    }

    fn set_port(&self, port: &Port) -> Result<()> {
        self.device.nic.set_port(port)
    }

    fn watch(&self) -> Result<(), String> {
        self.reach.as_deref().map_or(Ok(()), Reach::check)?;
        self.device.watch();
        self.device.failure().map_or(Ok(()), |cause| Err(cause.into()))
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        let card = self.device.host_counters();
        (counters.descriptors_posted, counters.receives_posted) =
            (card.descriptors_posted, card.receives_posted);
        self.device.nic.count_bus_use(counters);
    }
}
