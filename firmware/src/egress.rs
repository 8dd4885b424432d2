//! Feeds the wire, from the transport or from the raw queue.

use uenic_firmware_iface::{Doorbell, Status};
use uenic_transport::Instant;
use uenic_transport::sender::{Outbox, Route};
use uenic_transport::storage::Storage;
use uenic_transport::trace::{Event, Tracer};
use uenic_transport::wire::envelope::HostAddress;
use uenic_transport::wire::pds::{self, Control, Header};
use uenic_transport::wire::ses::{Heading, Part};

use crate::datapath::{Egress, HostSpan};
use crate::link::count_frame_sent;
use crate::objects::Work;
use crate::semantic::Semantic;
use crate::{Datapath, Firmware, Station};

/// What the transport's sender acts through.
pub(crate) struct Wire<'a, S: Storage, D> {
    station: &'a mut Station<S>,
    datapath: &'a mut D,
    /// Added to the counters at the end, since a core needs several steps for each 64-bit sum.
    frames: u32,
    bytes: u32,
    had_room: bool,
}

impl<'a, S: Storage, D: Datapath> Wire<'a, S, D> {
    #[inline(always)]
    pub(crate) fn new(station: &'a mut Station<S>, datapath: &'a mut D) -> Self {
        Self { station, datapath, frames: 0, bytes: 0, had_room: false }
    }

    #[inline(always)]
    fn send(&mut self, route: Route, pds: &Header, semantic: Semantic<'_>, payload: HostSpan) {
        let packet = self.station.link.packet::<D>(route, pds, semantic, payload.len_bytes);
        self.frames += 1;
        self.bytes += packet.frame_bytes();
        self.had_room = D::TAKES_TWO_FRAMES && self.datapath.can_transmit();
        self.datapath.transmit_words(&packet, payload, packet.egress::<D>());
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
    fn has_room(&mut self) -> bool {
        self.frames < D::BATCH && (self.had_room || self.datapath.can_transmit())
    }

    #[inline(always)]
    fn complete(&mut self, work: &Work, len_bytes: u32) {
        self.station.complete_good_send(work, len_bytes, self.datapath);
    }

    fn query_mac(&mut self, peer: HostAddress) {
        self.station.link.ask_for_mac(peer.ip, &mut self.station.counters, self.datapath);
    }

    fn send_control(&mut self, route: Route, control: Control) {
        self.send(route, &Header::Control(control), Semantic::Nothing, HostSpan::default());
    }

    #[inline(always)]
    fn send_request(
        &mut self,
        route: Route,
        header: pds::Request,
        heading: &Heading,
        part: Part,
        work: &Work,
    ) {
        let address = work.address + u64::from(part.offset_bytes);
        let payload = HostSpan { address, len_bytes: part.len_bytes };
        self.send(route, &Header::Request(header), Semantic::Request(heading, part), payload);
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
        frames >= D::BATCH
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
            self.station.attention.add(Doorbell::Send(work.endpoint.index() as u8));
            made_room = true;
        }
        made_room
    }
}
