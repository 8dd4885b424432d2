//! The Ethernet port: the trailer, the VLAN tag and the mirror, and which frames it takes.

use uenic_firmware::datapath::Egress;
use uenic_firmware::hosted;
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::wire::net::ETHERNET_BYTES;
use uenic_regs::local::datapath::FRAME;
use uenic_regs::port::{self, VLAN};

use crate::engine::RECEIVE_BUFFER_BYTES;
use crate::fabric::{Fabric, Port};
use crate::hardware::Hardware;
use crate::link::MIN_FRAME_BYTES;
use crate::registers::field;

/// An IEEE 802.1Q tag follows the two addresses.
const TAG_OFFSET: usize = 12;
const TAG_BYTES: usize = 4;
const TAG_TYPE: [u8; 2] = [0x81, 0x00];
/// As many as `FRAME` can tell of.
const MAX_FRAME_BYTES: usize = FRAME::BYTES.mask as usize;

fn vlan_of(frame: &[u8]) -> Option<u32> {
    let (tag_type, control) = frame.get(TAG_OFFSET..TAG_OFFSET + TAG_BYTES)?.split_at(2);
    let control = u16::from_be_bytes([control[0], control[1]]);
    (tag_type == TAG_TYPE).then_some(field(control.into(), VLAN::ID))
}

/// `frame` from where a parser finds no tag in it. The Ethernet addresses are then wrong.
pub(crate) fn past_tag(frame: &[u8]) -> &[u8] {
    if vlan_of(frame).is_some() { &frame[TAG_BYTES..] } else { frame }
}

pub(crate) fn trailer_bytes(egress: Egress) -> usize {
    if egress.seal { TRAILER_BYTES } else { 0 }
}

impl Hardware {
    pub(crate) fn fits_link(&self, frame_bytes: usize) -> bool {
        let longest = ETHERNET_BYTES + usize::from(self.registers.mtu_bytes());
        (ETHERNET_BYTES..=longest.min(MAX_FRAME_BYTES)).contains(&frame_bytes)
    }

    pub(crate) fn emit(
        &mut self,
        mut frame: Vec<u8>,
        egress: Egress,
        now_ns: u64,
        fabric: &mut Fabric,
    ) {
        if egress.seal {
            frame.resize(frame.len() + TRAILER_BYTES, 0);
            hosted::seal_frame(&mut frame);
        }
        frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
        if egress.loop_back {
            return self.accept(frame, fabric);
        }
        if self.engine.mirrors && self.engine.received_bytes < RECEIVE_BUFFER_BYTES / 2 {
            self.engine.buffer(fabric.buffers.copy_of(&frame), true);
        }
        if let vlan @ 1.. = self.registers.get(port::VLAN_OFFSET) as u16 {
            frame.splice(TAG_OFFSET..TAG_OFFSET, TAG_TYPE.into_iter().chain(vlan.to_be_bytes()));
        }
        fabric.send(now_ns, Port::Card(self.id), frame);
    }

    pub(crate) fn receive_from_wire(&mut self, mut frame: Vec<u8>, fabric: &mut Fabric) {
        let vlan = self.registers.get(port::VLAN_OFFSET);
        let is_ours = vlan == 0 || vlan_of(&frame) == Some(vlan);
        if is_ours && vlan != 0 {
            frame.drain(TAG_OFFSET..TAG_OFFSET + TAG_BYTES);
        }
        if is_ours && self.fits_link(frame.len()) {
            self.accept(frame, fabric);
        } else {
            self.registers.count(port::DISCARDS_OFFSET);
            fabric.buffers.recycle(frame);
        }
    }

    fn accept(&mut self, frame: Vec<u8>, fabric: &mut Fabric) {
        if self.engine.has_room_for(&frame) {
            self.engine.buffer(frame, false);
        } else {
            self.registers.count(port::OVERRUNS_OFFSET);
            fabric.buffers.recycle(frame);
        }
    }
}
