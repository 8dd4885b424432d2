//! A card whose DMA takes no time and moves no payload, and whose frames are never damaged.

use std::collections::VecDeque;

use uenic_firmware::datapath::{
    Egress, Frame, FrameWord, HEAD_BYTES, HeadWords, Headers, HostSpan, PortSettings,
};
use uenic_firmware::iface::{Doorbell, retained};
use uenic_firmware::wire::envelope::PADDING_BYTES;
use uenic_firmware::wire::net::Ip;
use uenic_firmware::{Datapath, Instant};

use super::frame::{FIRST_IP, FrameId};
use super::network::Network;
use crate::port::trailer_bytes;

/// All of a host that its firmware can reach.
pub(super) struct Board {
    pub(super) number: u32,
    /// The admin block and the rings. A buffer's address is never looked up.
    pub(super) memory: Vec<u8>,
    pub(super) has_published: bool,
    pub(super) doorbells: VecDeque<Doorbell>,
    pub(super) frames: VecDeque<FrameId>,
    /// The hosts that send to it, in order, and the payload placed from each.
    pub(super) sources: Vec<(u32, u64)>,
    fetches: VecDeque<HostSpan>,
    retained: Box<retained::Memory>,
}

impl Board {
    pub(super) const ADMIN_ADDRESS: usize = 128;

    pub(super) fn new(number: u32, memory_bytes: usize, sources: &[u32]) -> Self {
        Self {
            number,
            memory: vec![0; memory_bytes],
            has_published: false,
            doorbells: VecDeque::new(),
            frames: VecDeque::new(),
            sources: sources.iter().map(|&source| (source, 0)).collect(),
            fetches: VecDeque::new(),
            retained: Box::new([0; _]),
        }
    }

    pub(super) fn source_index(&self, source: u32) -> Option<usize> {
        self.sources.binary_search_by_key(&source, |&(host, _)| host).ok()
    }
}

pub(super) struct Socket<'a> {
    pub(super) board: &'a mut Board,
    pub(super) network: &'a mut Network,
}

impl Datapath for Socket<'_> {
    /// The fabric forwards by IP address, so no host asks for another's link address.
    const ROUTED: bool = true;

    fn now(&self) -> Instant {
        Instant(self.network.now_ps / 1000)
    }

    fn port(&self) -> PortSettings {
        PortSettings {
            mac: [2; 6],
            ip: Ip::v4(FIRST_IP + self.board.number),
            prefix_len: 0,
            gateway: None,
            mtu_bytes: 9000,
            port_block: None,
        }
    }

    fn admin_address(&self) -> u64 {
        Board::ADMIN_ADDRESS as u64
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        self.board.doorbells.pop_front().map(Doorbell::number)
    }

    fn fetch(&mut self, from: HostSpan) {
        self.board.fetches.push_back(from);
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        let Some(from) = self.board.fetches.pop_front() else { return false };
        into.copy_from_slice(&self.board.memory[from.address as usize..][..into.len()]);
        true
    }

    fn publish(&mut self, address: u64, bytes: &[u8]) {
        self.board.memory[address as usize..][..bytes.len()].copy_from_slice(bytes);
        self.board.has_published = true;
    }

    fn interrupt(&mut self, _vector: u16) {}

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let mut buffer = [0; _];
        let (frame, words) = self.peek_words(&mut buffer)?;
        let bytes = words.iter().flat_map(|word| word.to_be_bytes()).skip(PADDING_BYTES);
        head.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
        let len_bytes = frame.len_bytes() as usize;
        Some(Frame { len_bytes, crc_ok: frame.crc_ok(), ..Frame::default() })
    }

    #[inline(always)]
    fn peek_words<'a>(&mut self, buffer: &'a mut HeadWords) -> Option<(FrameWord, &'a HeadWords)> {
        let (frame, frames) = (*self.board.frames.front()? as usize, &self.network.frames);
        *buffer = frames.heads[frame].0;
        let mut word = FrameWord(0);
        word.set_len_bytes(frames.labels[frame].len_bytes.into());
        word.set_crc_ok(frames.labels[frame].trimmed.is_none());
        Some((word, buffer))
    }

    fn place(&mut self, _offset_bytes: usize, to: HostSpan) {
        let source = self.network.frames.heads[self.board.frames[0] as usize].source();
        if let Some(index) = self.board.source_index(source) {
            self.board.sources[index].1 += u64::from(to.len_bytes);
        }
    }

    fn release_frame(&mut self) {
        let frame = self.board.frames.pop_front().expect("the firmware released a frame twice");
        self.network.frames.release(frame);
    }

    fn can_transmit(&mut self) -> bool {
        self.network.is_idle(self.board.number)
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        self.transmit_words(head, payload, egress);
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        self.reply_words(head, egress);
    }

    #[inline(always)]
    fn transmit_words(
        &mut self,
        head: &(impl Headers + ?Sized),
        payload: HostSpan,
        egress: Egress,
    ) {
        let frame = self.network.frames.take();
        self.network.frames.heads[frame as usize].write(head);
        let len_bytes = head.len_bytes() + payload.len_bytes as usize + trailer_bytes(egress);
        self.network.send(self.board.number, frame, len_bytes);
    }

    #[inline(always)]
    fn reply_words(&mut self, head: &(impl Headers + ?Sized), egress: Egress) {
        self.transmit_words(head, HostSpan::default(), egress);
    }

    fn set_mirror(&mut self, _is_on: bool) {}

    fn retained(&mut self) -> &mut retained::Memory {
        &mut self.board.retained
    }

    fn is_tracing(&self) -> bool {
        false
    }
}
