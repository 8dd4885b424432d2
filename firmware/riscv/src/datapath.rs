//! The firmware's [`Datapath`], on the core's peripherals.

use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, HostSpan, PortSettings};
use uenic_firmware::{Datapath, Instant};
use uenic_firmware_iface::retained;
use uenic_regs::local::datapath::{DOORBELL, FRAME, PLACE, TRANSMIT};
use uenic_regs::local::system::EVENTS;
use uenic_regs::{Readable, port};

use crate::peripherals::{self, bar, datapath, system};

/// The bytes before a frame's first, which align its IP header.
const PADDING_BYTES: usize = 2;

/// The hardware. There must be only one, as it lends out retained memory.
#[derive(Default)]
pub struct Hardware {
    /// The firmware was refused a transmission.
    awaits_room: bool,
    /// The firmware has seen the oldest frame, and left it there.
    holds_frame: bool,
}

impl Hardware {
    /// The `EVENTS` that would be news to the firmware, after a poll.
    pub fn take_awaited_events(&mut self) -> u32 {
        let Self { awaits_room, holds_frame } = core::mem::take(self);
        let room = EVENTS::ROOM.val(awaits_room.into());
        let frame = EVENTS::FRAME.val((!holds_frame).into());
        (EVENTS::DOORBELL::SET + EVENTS::FETCHED::SET + room + frame).value
    }
}

fn set_address(address: u64) {
    datapath().address_low.write(address as u32);
    datapath().address_high.write((address >> 32) as u32);
}

/// Queues a frame's head, and returns the bits of `TRANSMIT` that go with it.
fn write_head(head: &[u8], egress: Egress) -> u32 {
    let mut trim_bytes = 0;
    if let Some((&[first, second], rest)) = head.split_first_chunk::<PADDING_BYTES>() {
        datapath().head.write(u32::from_be_bytes([0, 0, first, second]));
        let (words, tail) = rest.as_chunks();
        for &word in words {
            datapath().head.write(u32::from_be_bytes(word));
        }
        if !tail.is_empty() {
            trim_bytes = 4 - tail.len() as u32;
            let word = tail.iter().fold(0, |word, &byte| word << 8 | u32::from(byte));
            datapath().head.write(word << (8 * trim_bytes));
        }
    }
    let seal = TRANSMIT::SEAL.val(egress.seal.into());
    (seal + TRANSMIT::LOOP_BACK.val(egress.loop_back.into()) + TRANSMIT::TRIM.val(trim_bytes)).value
}

impl Datapath for Hardware {
    fn now(&self) -> Instant {
        Instant(system().now_ns())
    }

    fn port(&self) -> PortSettings {
        let port = bar().port();
        let [_, _, a, b] = port.mac_high().get().to_be_bytes();
        let [c, d, e, f] = port.mac_low().get().to_be_bytes();
        let (link, gateway) = (port.link().extract(), port.gateway().get());
        PortSettings {
            mac: [a, b, c, d, e, f],
            ip: port.ipv4().get().into(),
            prefix_len: link.read(port::LINK::PREFIX_LEN) as u8,
            gateway: (gateway != 0).then(|| gateway.into()),
            mtu_bytes: link.read(port::LINK::MTU) as u16,
            port_block: None,
        }
    }

    fn admin_address(&self) -> u64 {
        let admin = bar().admin();
        u64::from(admin.address_high().get()) << 32 | u64::from(admin.address_low().get())
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        let doorbell = datapath().doorbell.read();
        DOORBELL::PENDING.is_set(doorbell).then(|| {
            datapath().doorbell_taken.write(0);
            DOORBELL::NUMBER.read(doorbell) as u16
        })
    }

    fn fetch(&mut self, from: HostSpan) {
        set_address(from.address);
        datapath().fetch.write(from.len_bytes);
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        if !EVENTS::FETCHED.is_set(system().events.read()) {
            return false;
        }
        for (index, word) in into.as_chunks_mut().0.iter_mut().enumerate() {
            *word = peripherals::fetched_word(index).to_le_bytes();
        }
        datapath().fetch_taken.write(0);
        true
    }

    fn publish(&mut self, address: u64, bytes: &[u8]) {
        let Some((&last, words)) = bytes.as_chunks().0.split_last() else { return };
        set_address(address);
        for &word in words {
            datapath().data.write(u32::from_le_bytes(word));
        }
        datapath().publish.write(u32::from_le_bytes(last));
    }

    fn interrupt(&mut self, vector: u16) {
        datapath().interrupt.write(vector.into());
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let frame = datapath().frame.read();
        if frame == 0 {
            return None;
        }
        self.holds_frame = true;
        let mut padded = [[0; 4]; (PADDING_BYTES + HEAD_BYTES).div_ceil(4)];
        for (word, window) in padded.iter_mut().zip(peripherals::head()) {
            *word = window.read().to_be_bytes();
        }
        head.copy_from_slice(&padded.as_flattened()[PADDING_BYTES..][..HEAD_BYTES]);
        Some(Frame {
            len_bytes: FRAME::BYTES.read(frame) as usize,
            crc_ok: FRAME::SEALED.is_set(frame),
            is_mirrored: FRAME::MIRRORED.is_set(frame),
        })
    }

    fn place(&mut self, offset_bytes: usize, to: HostSpan) {
        set_address(to.address);
        let part = PLACE::OFFSET.val(offset_bytes as u32) + PLACE::BYTES.val(to.len_bytes);
        datapath().place.write(part.value);
    }

    fn release_frame(&mut self) {
        self.holds_frame = false;
        datapath().release.write(0);
    }

    fn can_transmit(&mut self) -> bool {
        let has_room = EVENTS::ROOM.is_set(system().events.read());
        self.awaits_room |= !has_room;
        has_room
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        // No link carries more than the field holds.
        if payload.len_bytes <= TRANSMIT::BYTES.mask {
            set_address(payload.address);
            datapath().transmit.write(write_head(head, egress) | payload.len_bytes);
        }
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        datapath().transmit.write(write_head(head, egress) | TRANSMIT::FENCED::SET.value);
    }

    fn set_mirror(&mut self, is_on: bool) {
        datapath().mirror.write(is_on.into());
    }

    #[allow(unsafe_code)]
    fn retained(&mut self) -> &mut retained::Memory {
        // SAFETY: it is borrowed from the only `Hardware`, and the crash handler never returns.
        unsafe { peripherals::retained() }
    }
}
