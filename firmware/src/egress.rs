//! Feeds the wire, from the transport or from the raw queue.

use uenic_firmware_iface::{Doorbell, Slot, Status};
use uenic_transport::Instant;
use uenic_transport::receiver::{Extent, Origin};
use uenic_transport::sender::{Bytes, Outbox, Route};
use uenic_transport::storage::Storage;
use uenic_transport::trace::{Event, Tracer};
use uenic_transport::wire::envelope::HostAddress;
use uenic_transport::wire::net::ETHERNET_BYTES;
use uenic_transport::wire::pds::{self, Header};
use uenic_transport::wire::ses::{Heading, Part, Semantic};

use crate::datapath::{Egress, HostSpan};
use crate::link::count_frame_sent;
use crate::objects::Work;
use crate::{Datapath, Firmware, Station};

impl<S: Storage> Station<S> {
    /// Puts the payload of the packet being handled at `address`.
    #[inline(always)]
    pub(crate) fn place(&self, address: u64, payload: Extent, datapath: &mut impl Datapath) {
        if payload.len_bytes > 0 {
            let to = HostSpan { address, len_bytes: payload.len_bytes };
            datapath.place(ETHERNET_BYTES + payload.header_bytes as usize, to);
        }
    }

    /// Sends any answer to the packet being handled. Without a payload it is fenced.
    #[inline(never)]
    pub(crate) fn answer<D: Datapath>(
        &mut self,
        to: &Origin,
        header: &Header,
        semantic: Semantic<'_>,
        payload: Option<HostSpan>,
        datapath: &mut D,
    ) {
        let packet =
            self.link.answer::<D>(to, header, semantic, payload.unwrap_or_default().len_bytes);
        count_frame_sent(&mut self.counters, packet.send(payload, datapath));
    }
}

/// What the transport's sender acts through.
pub(crate) struct Wire<'a, S: Storage, D> {
    station: &'a mut Station<S>,
    datapath: &'a mut D,
    /// Added to the counters at the end, since a core needs several steps for each 64-bit sum.
    frames: u32,
    bytes: u32,
    had_room: bool,
    /// How much of `bytes` the sender has been told of.
    told_bytes: u32,
}

impl<'a, S: Storage, D: Datapath> Wire<'a, S, D> {
    #[inline(always)]
    pub(crate) fn new(station: &'a mut Station<S>, datapath: &'a mut D) -> Self {
        Self { station, datapath, frames: 0, bytes: 0, had_room: false, told_bytes: 0 }
    }

    /// Call it before a frame is queued.
    #[inline(always)]
    fn note_frame(&mut self) {
        self.frames += 1;
        self.had_room = D::TAKES_TWO_FRAMES && self.datapath.can_transmit();
    }
}

impl<S: Storage, D: Datapath> Tracer for Wire<'_, S, D> {
    #[inline(always)]
    fn is_tracing(&self) -> bool {
        self.station.taps.is_tracing() || self.datapath.is_tracing()
    }

    #[inline(always)]
    fn trace(&mut self, event: Event) {
        self.station.taps.trace(&event, self.datapath);
    }
}

impl<S: Storage, D: Datapath> Outbox<Work> for Wire<'_, S, D> {
    #[inline(always)]
    fn may_batch(&self) -> bool {
        D::ROUTED
    }

    #[inline(always)]
    fn has_room(&mut self) -> bool {
        self.frames < D::BATCH && (self.had_room || self.datapath.can_transmit())
    }

    #[inline(always)]
    fn take_sent_bytes(&mut self) -> u32 {
        self.bytes - core::mem::replace(&mut self.told_bytes, self.bytes)
    }

    #[inline(always)]
    fn complete(&mut self, work: &Work, len_bytes: u32) {
        self.station.complete_good_send(work, len_bytes, self.datapath);
    }

    fn query_mac(&mut self, peer: HostAddress) {
        self.station.link.ask_for_mac(peer.ip, &mut self.station.counters, self.datapath);
    }

    #[inline(never)]
    fn send(
        &mut self,
        route: Route,
        header: &Header,
        semantic: Semantic<'_>,
        payload: Option<Bytes<'_, Work>>,
    ) {
        // Through a kernel an ACK costs as much as the message did, so it may as well cover several.
        let undemanding;
        let header = match (header, &payload) {
            (&Header::Request(mut request), Some(Bytes { token, .. }))
                if D::ROUTED && token.extras.is_unhurried() =>
            {
                request.sequence.wants_ack &= request.sequence.retransmitted;
                undemanding = Header::Request(request);
                &undemanding
            }
            _ => header,
        };
        let payload = payload.map(|Bytes { token, offset_bytes, len_bytes }| HostSpan {
            address: token.address + u64::from(offset_bytes),
            len_bytes,
        });
        let route = Route { to: &route.to, mac: route.mac, entropy: route.entropy };
        let payload = payload.unwrap_or_default();
        self.note_frame();
        let packet = self.station.link.packet::<D>(route, header, semantic, payload.len_bytes);
        self.bytes += packet.send(Some(payload), self.datapath);
    }

    fn reply(&mut self, to: &Origin, header: &Header, semantic: Semantic<'_>) {
        self.station.answer(to, header, semantic, None, self.datapath);
    }

    fn place(&mut self, to: Bytes<'_, Work>, header_bytes: u32) {
        let payload = Extent { header_bytes, len_bytes: to.len_bytes };
        self.station.place(to.token.address + u64::from(to.offset_bytes), payload, self.datapath);
    }

    #[inline(always)]
    fn send_request(
        &mut self,
        route: Route<&HostAddress>,
        header: pds::Request,
        heading: &Heading,
        part: Part,
        work: &Work,
    ) {
        let address = work.address + u64::from(part.offset_bytes);
        let payload = HostSpan { address, len_bytes: part.len_bytes };
        let (header, semantic) = (Header::Request(header), Semantic::Request(heading, part));
        self.note_frame();
        let packet = self.station.link.packet::<D>(route, &header, semantic, payload.len_bytes);
        self.bytes += packet.frame_bytes::<D>();
        self.datapath.transmit_words(&packet, payload, packet.egress::<D>());
    }
}

impl<S: Storage> Firmware<S> {
    /// Returns whether there is more to do at once.
    #[inline(never)]
    pub(crate) fn transmit<D: Datapath>(&mut self, now: Instant, datapath: &mut D) -> bool {
        let mut wire = Wire::new(&mut self.station, datapath);
        self.sender.transmit(now, &mut wire);
        let Wire { frames, bytes, .. } = wire;
        self.station.counters.tx_pkts += u64::from(frames);
        self.station.counters.tx_bytes += u64::from(bytes);
        let ahead_bytes = &mut self.station.errand.answers_ahead_bytes;
        if *ahead_bytes > 0 && (frames > 0 || !self.sender.may_transmit()) {
            // A read may have waited for this.
            *ahead_bytes = if frames > 0 { ahead_bytes.saturating_sub(bytes) } else { 0 };
            return true;
        }
        // A datagram is done with once it has left.
        frames >= D::BATCH || self.sender.has_completions()
    }

    /// Returns whether that has made room for more.
    #[inline(never)]
    pub(crate) fn transmit_raw(&mut self, datapath: &mut impl Datapath) -> bool {
        let mut made_room = false;
        while let Some(work) = self.raw_frames.first()
            && datapath.can_transmit()
        {
            self.raw_frames.pop();
            let frame = HostSpan { address: work.address, len_bytes: work.len_bytes };
            datapath.transmit_words([].as_slice(), frame, Egress::default());
            count_frame_sent(&mut self.station.counters, work.len_bytes);
            self.station.objects.complete(&work, Status::Ok, datapath);
            self.station.attention.add(Doorbell::Send(work.endpoint.index() as Slot));
            made_room = true;
        }
        made_room
    }
}
