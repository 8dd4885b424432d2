//! The core's `datapath` registers. Each command is checked, and becomes a call of [`Datapath`].

use uenic_firmware::Datapath;
use uenic_firmware::datapath::{Egress, FETCH_SLOTS, HostSpan, PUBLISH_BYTES};
use uenic_firmware::wire::net::{ETHERNET_BYTES, ETHERTYPE_IPV6};
use uenic_regs::local::datapath::{
    self, DATA_TRIM, DOORBELL, FETCH, FRAME, INTERRUPT, MIRROR, PLACE, TRANSMIT,
};
use uenic_regs::local::head;

use crate::datapath::{Moment, can_fetch};
use crate::engine::Received;
use crate::hardware::Hardware;
use crate::registers::field;

/// Before a frame's head, to align its IP header.
const PADDING_BYTES: usize = 2;

/// A command that breaks the datapath's limits. It is not carried out.
pub(crate) struct Impossible;

fn require(is_possible: bool) -> Result<(), Impossible> {
    if is_possible { Ok(()) } else { Err(Impossible) }
}

/// What the core has written toward its next commands.
#[derive(Default)]
pub(crate) struct Commands {
    address: u64,
    head: Vec<u8>,
    data: Vec<u8>,
    data_trim: usize,
    /// Unfinished or untaken.
    fetches: usize,
}

impl Commands {
    pub(crate) fn write(
        &mut self,
        register: u32,
        value: u32,
        moment: &mut Moment<'_>,
    ) -> Result<(), Impossible> {
        match register {
            datapath::ADDRESS_LOW_ADDRESS => {
                self.address = self.address >> u32::BITS << u32::BITS | u64::from(value);
            }
            datapath::ADDRESS_HIGH_ADDRESS => {
                self.address = u64::from(value) << u32::BITS | u64::from(self.address as u32);
            }
            datapath::HEAD_ADDRESS => {
                require(self.head.len() < head::BYTES as usize)?;
                self.head.extend_from_slice(&value.to_be_bytes());
            }
            datapath::TRANSMIT_ADDRESS => {
                let outcome = self.transmit(value, moment);
                self.head.clear();
                outcome?;
            }
            datapath::DATA_ADDRESS => {
                require(self.data.len() + size_of::<u32>() < PUBLISH_BYTES)?;
                self.data.extend_from_slice(&value.to_le_bytes());
            }
            datapath::DATA_TRIM_ADDRESS => self.data_trim = field(value, DATA_TRIM::BYTES) as usize,
            datapath::PUBLISH_ADDRESS => {
                let kept_bytes = size_of::<u32>() - std::mem::take(&mut self.data_trim);
                self.data.extend_from_slice(&value.to_le_bytes()[..kept_bytes]);
                moment.publish(self.address, &self.data);
                self.data.clear();
            }
            datapath::INTERRUPT_ADDRESS => moment.interrupt(field(value, INTERRUPT::VECTOR) as u16),
            datapath::FETCH_ADDRESS => {
                let from = self.span(field(value, FETCH::BYTES));
                require(can_fetch(from))?;
                require(self.fetches < FETCH_SLOTS)?;
                self.fetches += 1;
                moment.fetch(from);
            }
            datapath::FETCH_TAKEN_ADDRESS => {
                let bytes = moment.hardware.engine.fetched.pop_front().ok_or(Impossible)?;
                self.fetches -= 1;
                moment.fabric.buffers.recycle(bytes);
            }
            datapath::PLACE_ADDRESS => {
                let (start, len_bytes) = (field(value, PLACE::OFFSET), field(value, PLACE::BYTES));
                let oldest = moment.hardware.engine.oldest_frame();
                let frame_bytes = oldest.map_or(0, |oldest| oldest.frame.len());
                require(len_bytes == 0 || (start + len_bytes) as usize <= frame_bytes)?;
                moment.place(start as usize, self.span(len_bytes));
            }
            datapath::RELEASE_ADDRESS => {
                require(moment.hardware.engine.oldest_frame().is_some())?;
                moment.release_frame();
            }
            datapath::DOORBELL_TAKEN_ADDRESS => drop(moment.take_doorbell()),
            datapath::MIRROR_ADDRESS => moment.set_mirror(field(value, MIRROR::ENABLE) != 0),
            _ => {}
        }
        Ok(())
    }

    fn span(&self, len_bytes: u32) -> HostSpan {
        HostSpan { address: self.address, len_bytes }
    }

    fn transmit(&self, value: u32, moment: &mut Moment<'_>) -> Result<(), Impossible> {
        let is_set = |flag| field(value, flag) != 0;
        let (payload, trim) =
            (self.span(field(value, TRANSMIT::BYTES)), field(value, TRANSMIT::TRIM));
        require(payload.len_bytes == 0 || (trim == 0 && !is_set(TRANSMIT::FENCED)))?;
        let end = self.head.len().saturating_sub(trim as usize);
        let head = self.head.get(PADDING_BYTES..end).unwrap_or_default();
        let (seal, loop_back) = (is_set(TRANSMIT::SEAL), is_set(TRANSMIT::LOOP_BACK));
        let may_encrypt = seal && moment.hardware.cipher.is_some();
        let domain = if may_encrypt { field(value, TRANSMIT::DOMAIN) as u8 } else { 0 };
        let egress = Egress { seal, loop_back, domain };
        if is_set(TRANSMIT::FENCED) {
            moment.reply(head, egress);
        } else {
            moment.transmit(head, payload, egress);
        }
        Ok(())
    }
}

pub(crate) fn frame(hardware: &Hardware) -> u32 {
    let oldest = hardware.engine.oldest_frame().filter(|_| !hardware.engine.is_busy());
    oldest.map_or(0, |Received { frame, seen }| {
        (FRAME::BYTES.val(frame.len() as u32)
            + FRAME::SEALED.val(seen.crc_ok.into())
            + FRAME::IPV6.val((seen.crc_ok && is_ipv6(frame)).into())
            + FRAME::MIRRORED.val(seen.is_mirrored.into())
            + FRAME::REFUSAL.val(seen.refusal.map_or(0, |refusal| refusal as u32))
            + FRAME::DOMAIN.val(seen.domain.into()))
        .value
    })
}

fn is_ipv6(frame: &[u8]) -> bool {
    frame[..ETHERNET_BYTES].ends_with(&ETHERTYPE_IPV6.to_be_bytes())
}

pub(crate) fn doorbell(hardware: &Hardware) -> u32 {
    let pending =
        |number: u16| (DOORBELL::NUMBER.val(number.into()) + DOORBELL::PENDING::SET).value;
    hardware.doorbells.peek().map_or(0, pending)
}

pub(crate) fn head_word(hardware: &Hardware, word: usize) -> u32 {
    let frame = hardware.engine.oldest_frame().map_or(&[][..], |oldest| &oldest.frame);
    u32::from_be_bytes(four_bytes(frame, (4 * word).wrapping_sub(PADDING_BYTES)))
}

pub(crate) fn fetched_word(hardware: &Hardware, word: usize) -> u32 {
    let bytes = hardware.engine.fetched.front().map_or(&[][..], Vec::as_slice);
    u32::from_le_bytes(four_bytes(bytes, 4 * word))
}

/// What lies outside `bytes` is undefined, and not zero, so that no program comes to count on it.
fn four_bytes(bytes: &[u8], start: usize) -> [u8; 4] {
    const UNDEFINED: u8 = 0xA5;
    match bytes.get(start..).and_then(<[u8]>::first_chunk) {
        Some(&whole) => whole,
        None => std::array::from_fn(|at| *bytes.get(start.wrapping_add(at)).unwrap_or(&UNDEFINED)),
    }
}
