//! Packets that a switch has cut down to their headers.

use uenic_transport::storage::Storage;
use uenic_transport::wire::net::{DSCP_SHIFT, ETHERTYPE_IPV6, udp_payload_offset};
use uenic_transport::wire::pds::Header;

use crate::datapath::{FrameWord, HeadWords};
use crate::inbox::Endpoints;
use crate::ingress::envelope_of;
use crate::{Datapath, Firmware};

const ETHERTYPE_IPV4: u32 = 0x0800;
const VERSION_4_NO_OPTIONS: u32 = 0x45;
const PROTOCOL_UDP: u8 = 17;

/// Whether a frame has UDP over IPv6, or over IPv4. `None` if it has neither.
fn is_udp_over_ipv6(head: &HeadWords) -> Option<bool> {
    let (ethertype, ip) = (head[3] & 0xFFFF, &head[4..]);
    if ethertype == u32::from(ETHERTYPE_IPV6) {
        return ((ip[1] >> 8) as u8 == PROTOCOL_UDP).then_some(true);
    }
    let is_ipv4 = ethertype == ETHERTYPE_IPV4 && ip[0] >> 24 == VERSION_4_NO_OPTIONS;
    (is_ipv4 && (ip[2] >> 16) as u8 == PROTOCOL_UDP).then_some(false)
}

impl<S: Storage> Firmware<S> {
    /// Answers an unsealed frame if it is a trimmed request. Only its DSCP tells: it has lost its
    /// trailer, and its lengths may still be those of the whole packet.
    #[inline(never)]
    pub(crate) fn handle_trimmed<D: Datapath>(
        &mut self,
        head: &HeadWords,
        frame: FrameWord,
        datapath: &mut D,
    ) -> Option<()> {
        let is_ipv6 = is_udp_over_ipv6(head)?;
        let (envelope, words) = envelope_of(head, is_ipv6);
        let dscp = envelope.traffic_class >> DSCP_SHIFT;
        let hop = self.trimmed_dscps.iter().position(|&trimmed| trimmed == dscp)?;
        let origin = self.origin_of::<D>(&envelope).ok()?;
        let seen_words = (frame.len_bytes() as usize).checked_sub(udp_payload_offset(is_ipv6))? / 4;
        let (header, _) = Header::read(&words[..seen_words.min(words.len())]).ok()?;
        let inbox =
            &mut Endpoints { station: &mut self.station, sender: &mut self.sender, datapath };
        self.receiver.handle_trimmed(&origin, &header, hop == 1, inbox).ok()
    }
}
