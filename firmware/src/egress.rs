//! Feeds the wire, from the transport or from the raw queue.

use uenic_firmware_iface::{Doorbell, Status};
use uenic_transport::Instant;
use uenic_transport::sender::Transmit;
use uenic_transport::storage::Storage;

use crate::datapath::{Egress, HostSpan};
use crate::link::{Head, count_frame_sent};
use crate::objects::Work;
use crate::{Datapath, Firmware};

/// How many frames are sent before the firmware looks at anything else.
const FRAMES_PER_POLL: usize = 256;

impl<S: Storage> Firmware<S> {
    /// Returns whether there is more to do at once.
    #[inline]
    pub(crate) fn transmit(&mut self, now: Instant, datapath: &mut impl Datapath) -> bool {
        let mut made_room = false;
        while let Some(work) = self.raw_frames.first()
            && datapath.can_transmit()
        {
            self.raw_frames.pop();
            self.send_raw_frame(&work, datapath);
            made_room = true;
        }
        for _ in 0..FRAMES_PER_POLL {
            if !self.sender.may_transmit() || !datapath.can_transmit() {
                return made_room;
            }
            if let Some(transmit) =
                self.sender.poll_transmit(now, &mut |event| datapath.trace(event))
            {
                self.send(transmit, datapath);
            }
        }
        true
    }

    fn send_raw_frame(&mut self, work: &Work, datapath: &mut impl Datapath) {
        datapath.transmit(
            &[],
            HostSpan { address: work.address, len_bytes: work.len_bytes },
            Egress::default(),
        );
        count_frame_sent(&mut self.counters, work.len_bytes as usize);
        self.objects.complete(work, Status::Ok, datapath);
        self.attention.add(Doorbell::Send(work.endpoint.index() as u8));
    }

    #[inline]
    fn send(&mut self, transmit: Transmit<Work>, datapath: &mut impl Datapath) {
        match transmit {
            Transmit::MacQuery(peer) => match self.link.known_mac(*peer.ip()) {
                Some(mac) => self.sender.learn_mac(peer, mac),
                None => self.link.ask_for_mac(*peer.ip(), &mut self.counters, datapath),
            },
            Transmit::Packet { to, mac, entropy, header, body } => {
                let mut head = Head::of_datagram();
                let mut span = HostSpan::default();
                head.push(|out| header.emit(out));
                if let Some((request, payload)) = body {
                    head.push(|out| request.emit(out));
                    let address = payload.token.address + u64::from(payload.offset_bytes);
                    span = HostSpan { address, len_bytes: payload.len_bytes.into() };
                }
                let route = self.link.route(to, mac, entropy);
                let (head, egress) = self.link.address(&route, &mut head, span, &mut self.counters);
                datapath.transmit(head, span, egress);
            }
        }
    }
}
