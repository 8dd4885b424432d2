//! The port among its neighbours: which hop leads to a peer, ARP and neighbour discovery, and ping.

use uenic_firmware_iface::Counters;
use uenic_transport::storage::Storage;
use uenic_transport::wire::envelope::{HostAddress, LinkAddress};
use uenic_transport::wire::net::{EchoRequest, Hop, Ip, Mac, Neighbour};
use uenic_transport::wire::{ParseError, UDP_PORT};

use crate::datapath::{Egress, HEAD_BYTES};
use crate::link::{Link, count_frame_sent};
use crate::{Datapath, Firmware};

fn is_group(mac: &Mac) -> bool {
    mac[0] & 1 == 1
}

#[inline(never)]
fn send_frame(frame: &[u8], counters: &mut Counters, datapath: &mut impl Datapath) {
    count_frame_sent(counters, frame.len() as u32);
    datapath.reply_words(frame, Egress::default());
}

#[inline(never)]
fn send(message: &Neighbour, counters: &mut Counters, datapath: &mut impl Datapath) {
    let mut frame = [0; HEAD_BYTES];
    let len = message.emit(&mut frame);
    send_frame(&frame[..len], counters, datapath);
}

impl Link {
    /// The link address for `ip`, where none need be asked for.
    pub(crate) fn known_mac(&self, ip: Ip) -> Option<LinkAddress> {
        let behind_gateway = self.gateway_mac.filter(|_| self.router_to(&ip).is_some());
        (self.is_routed || ip == self.port.ip).then_some(self.port.mac.into()).or(behind_gateway)
    }

    /// The router that packets for `ip` go to, unless they go straight there.
    #[inline(never)]
    pub(crate) fn router_to(&self, ip: &Ip) -> Option<&Ip> {
        let is_near = ip.is_link_local() || self.port.ip.shares_prefix(ip, self.port.prefix_len);
        self.port.gateway.as_ref().filter(|_| !is_near && !self.is_routed)
    }

    /// Whether the port answers for `ip`. With IPv6 it also has a link-local address.
    #[inline(never)]
    fn owns(&self, ip: &Ip) -> bool {
        let own = &self.port.ip;
        (ip == own && !ip.is_unspecified())
            || (own.is_ipv6() && *ip == Ip::link_local(self.port.mac))
    }

    /// Asks for the address of the next hop to `ip`.
    #[inline(never)]
    pub(crate) fn ask_for_mac(
        &self,
        ip: Ip,
        counters: &mut Counters,
        datapath: &mut impl Datapath,
    ) {
        if !self.is_routed && ip != self.port.ip {
            let query = Neighbour {
                is_request: true,
                sender_mac: self.port.mac,
                sender_ip: self.port.ip,
                target_mac: Mac::default(),
                target_ip: *self.router_to(&ip).unwrap_or(&ip),
            };
            send(&query, counters, datapath);
        }
    }
}

impl<S: Storage> Firmware<S> {
    /// Answers a query for our address, and takes note of the sender's.
    pub(crate) fn handle_neighbour(
        &mut self,
        hop: &Hop,
        message: &Neighbour,
        datapath: &mut impl Datapath,
    ) -> Result<(), ParseError> {
        let Neighbour { is_request, sender_mac, sender_ip, target_ip, .. } = *message;
        let link = &mut self.station.link;
        if !(is_group(&hop.destination) || hop.destination == link.port.mac)
            || !(link.owns(&target_ip)
                || target_ip == Neighbour::ALL_NODES && link.port.ip.is_ipv6())
            || is_group(&sender_mac)
        {
            return Err(ParseError::Foreign);
        }
        if is_request {
            let answer = Neighbour {
                is_request: false,
                sender_mac: link.port.mac,
                sender_ip: target_ip,
                target_mac: sender_mac,
                target_ip: sender_ip,
            };
            send(&answer, &mut self.station.counters, datapath);
        }
        let mac = sender_mac.into();
        if link.port.gateway == Some(sender_ip) && link.gateway_mac.replace(mac) != Some(mac) {
            self.sender.learn_router_mac(|peer| link.router_to(&peer.ip).is_some(), mac);
        }
        if link.router_to(&sender_ip).is_none() {
            self.sender.learn_mac(HostAddress::new(sender_ip, UDP_PORT), mac);
        }
        Ok(())
    }

    /// Answers a ping that fits in `head`: the firmware sees no more of a frame than that.
    pub(crate) fn handle_ping(
        &mut self,
        hop: &Hop,
        ping: &EchoRequest,
        head: &mut [u8],
        datapath: &mut impl Datapath,
    ) -> Result<(), ParseError> {
        let link = &self.station.link;
        if hop.destination != link.port.mac
            || !link.owns(&ping.destination)
            || !ping.source.is_unicast()
        {
            return Err(ParseError::Foreign);
        }
        let back = Hop { source: hop.destination, destination: hop.source };
        let len = ping.answer_in_place(&back, head)?;
        send_frame(&head[..len], &mut self.station.counters, datapath);
        Ok(())
    }
}
