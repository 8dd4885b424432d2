//! The Ethernet port: the trailer or the cipher, the VLAN tag and the mirror, and which frames it takes.

use uenic_firmware::datapath::{Egress, Frame};
use uenic_firmware::hosted;
use uenic_firmware::wire::net::ETHERNET_BYTES;
use uenic_firmware::wire::{TRAILER_BYTES, tss};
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

/// What the datapath adds to a frame.
pub(crate) fn trailer_bytes(egress: Egress) -> usize {
    match egress {
        Egress { seal: false, .. } => 0,
        Egress { domain: 0, .. } => TRAILER_BYTES,
        _ => TRAILER_BYTES + tss::GROWTH_BYTES,
    }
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
            self.starts_near_wraps = false;
            frame.resize(frame.len() + TRAILER_BYTES, 0);
            if self.cipher.as_mut().is_some_and(|cipher| !cipher.send(&mut frame, egress)) {
                return fabric.buffers.recycle(frame);
            }
            if egress.domain == 0 {
                hosted::seal_frame(&mut frame);
            }
        }
        frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
        if egress.loop_back {
            return self.accept(frame, fabric);
        }
        if self.strikes.fires_at_frame(&frame) {
            return fabric.buffers.recycle(frame);
        }
        self.mirror(&frame, 0, fabric);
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

    fn mirror(&mut self, frame: &[u8], domain: u8, fabric: &mut Fabric) {
        if self.engine.mirrors && self.engine.received_bytes < RECEIVE_BUFFER_BYTES / 2 {
            let crc_ok = hosted::frame_is_sealed(frame);
            let seen = Frame { crc_ok, is_mirrored: true, domain, ..Frame::default() };
            self.engine.buffer(fabric.buffers.copy_of(frame), seen);
        }
    }

    fn accept(&mut self, frame: Vec<u8>, fabric: &mut Fabric) {
        if !self.engine.has_room_for(&frame) {
            self.registers.count(port::OVERRUNS_OFFSET);
            return fabric.buffers.recycle(frame);
        }
        let (crc_ok, seen) = (hosted::frame_is_sealed(&frame), Frame::default());
        match self.cipher.as_mut().map_or(Ok(None), |cipher| cipher.receive(&frame, crc_ok)) {
            Ok(None) => self.engine.buffer(frame, Frame { crc_ok, ..seen }),
            Ok(Some((domain, plain))) => {
                self.mirror(&frame, domain, fabric);
                self.engine.buffer(plain, Frame { crc_ok: true, domain, ..seen });
            }
            Err(refusal) => self.engine.buffer(frame, Frame { refusal: Some(refusal), ..seen }),
        }
    }
}
