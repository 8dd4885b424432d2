//! What the firmware needs from the hardware around it, or from the sockets that stand in for it.

use bitfield::bitfield;
use uenic_firmware_iface::retained;
use uenic_transport::wire::envelope::PADDING_BYTES;
use uenic_transport::wire::net::{ETHERNET_BYTES, ETHERTYPE_IPV6, Ip, Mac};
use uenic_transport::wire::{ByteOut, Out};
use uenic_transport::{Instant, trace};

/// How much of a received frame the firmware sees. Every header fits.
pub const HEAD_BYTES: usize = 160;
/// The same as big-endian words, after two bytes of padding that align the IP header.
pub type HeadWords = [u32; (PADDING_BYTES + HEAD_BYTES).div_ceil(4)];
/// The longest [`Datapath::fetch`], counted from the start of the word that holds its first byte.
pub const FETCH_BYTES: usize = 1024;
/// The most fetches that are ever outstanding.
pub const FETCH_SLOTS: usize = 8;
/// The longest [`Datapath::publish`].
pub const PUBLISH_BYTES: usize = 64;

/// A range of host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostSpan {
    /// The IOVA of its first byte. Meaningless, and not to be touched, when the span is empty.
    pub address: u64,
    /// Its size.
    pub len_bytes: u32,
}

/// A frame that has arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Its size, without the Ethernet FCS.
    pub len_bytes: usize,
    /// It is a well-formed UDP packet that ends in the right CRC-32C trailer.
    pub crc_ok: bool,
    /// It is the copy of a frame that was sent; see [`Datapath::set_mirror`].
    pub is_mirrored: bool,
    /// The secure domain that it came in, or 0. It then looks as it would have come in clear.
    pub domain: u8,
    /// Why it must be dropped. It is then as it came, and counts as having no right CRC.
    pub refusal: Option<Refusal>,
}

/// Why a datapath that encrypts does not accept a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It names a domain, or a key of one, that the datapath does not have.
    NoKey = 1,
    /// Its ICV is wrong.
    Altered = 2,
    /// It has come before, or is too old to tell.
    Replayed = 3,
    /// Its JobID is not that of its domain, or it is in clear and its job has keys.
    WrongDomain = 4,
}

bitfield! {
    /// A [`Frame`] in one word, as a card's core reads it.
    #[derive(Clone, Copy)]
    pub struct FrameWord(pub u32);
    /// [`Frame::len_bytes`].
    pub len_bytes, set_len_bytes: 15, 0;
    /// [`Frame::crc_ok`].
    pub crc_ok, set_crc_ok: 16;
    /// [`Frame::is_mirrored`].
    pub is_mirrored, set_is_mirrored: 17;
    /// Its CRC is right, and it goes over IPv6.
    pub is_ipv6, set_is_ipv6: 18;
    /// [`Frame::refusal`], or 0.
    pub refusal, set_refusal: 21, 19;
    /// [`Frame::domain`].
    pub u8, domain, set_domain: 31, 24;
}

impl FrameWord {
    /// Whether it is sealed, in clear, from the wire, and goes over IPv4.
    #[inline(always)]
    pub(crate) fn is_packet(self) -> bool {
        self.0 >> 16 == 1
    }
}

impl From<FrameWord> for Frame {
    fn from(word: FrameWord) -> Self {
        let all = [Refusal::NoKey, Refusal::Altered, Refusal::Replayed, Refusal::WrongDomain];
        Self {
            len_bytes: word.len_bytes() as usize,
            crc_ok: word.crc_ok(),
            is_mirrored: word.is_mirrored(),
            domain: word.domain(),
            refusal: all.into_iter().find(|&refusal| refusal as u32 == word.refusal()),
        }
    }
}

/// How a frame leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Egress {
    /// Append the CRC-32C trailer. The lengths in the headers already count it.
    pub seal: bool,
    /// It is for this port, so it goes to the receive side and not to the wire.
    pub loop_back: bool,
    /// Unless it is 0: encrypt it in this secure domain, in place of sealing it, or else drop it.
    pub domain: u8,
}

/// The start of a frame that is to be sent.
pub trait Headers {
    /// Its size: at most [`HEAD_BYTES`].
    fn len_bytes(&self) -> usize;

    /// Writes it as [`HeadWords`] hold one. The last word may have bytes to spare.
    fn write(&self, out: &mut impl Out);

    /// Lends it as bytes.
    #[inline(always)]
    fn with_bytes<R>(&self, borrower: impl FnOnce(&[u8]) -> R) -> R {
        let mut bytes = [0; size_of::<HeadWords>()];
        ByteOut::fill(&mut bytes, |out| self.write(out));
        borrower(&bytes[PADDING_BYTES..][..self.len_bytes()])
    }
}

impl Headers for [u8] {
    fn len_bytes(&self) -> usize {
        self.len()
    }

    fn write(&self, out: &mut impl Out) {
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u32::from(byte));
        if let Some((first, rest)) = self.split_at_checked(4 - PADDING_BYTES) {
            out.put(word(first));
            rest.chunks(4).for_each(|bytes| out.put(word(bytes) << (32 - 8 * bytes.len())));
        }
    }
}

/// The port's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortSettings {
    /// The link address.
    pub mac: Mac,
    /// Unspecified when a card has none; on a routed datapath, when it has several. A card speaks
    /// only this version of IP, and a routed datapath whichever a peer's address has.
    pub ip: Ip,
    /// The length of the subnet's prefix.
    pub prefix_len: u8,
    /// The router for addresses outside the subnet. With none, all are taken to be on the link.
    pub gateway: Option<Ip>,
    /// The longest IP packet that the link carries.
    pub mtu_bytes: u16,
    /// `None` for the standard port, 4793. Otherwise the first of this process's
    /// [`PORT_BLOCK_LEN`] ports.
    pub port_block: Option<u16>,
}

/// How many UDP ports a process takes when it does not own the standard one.
pub const PORT_BLOCK_LEN: u16 = 16;

/// The DMA engine, packet buffers, clock and interrupts.
///
/// The firmware handles headers and never payload. No call waits for the host: each only queues
/// its work, which may finish much later. Three rules order that work:
///
/// 1. Calls of one kind finish in the order they were made.
/// 2. [`publish`](Self::publish), [`reply`](Self::reply) and [`interrupt`](Self::interrupt) are
///    **fenced**: each takes effect only after every earlier call has finished with host memory.
///    So a completion never frees a buffer that a queued resend still reads, and an ACK never
///    reports data that has not landed.
/// 3. A [`fetch`](Self::fetch) reads after every earlier `publish` has landed.
///
/// A datapath on a host's CPU works on bytes, and leaves the `*_words` methods as they are. A
/// card's has its own of those, and the firmware calls only them.
///
/// A refused DMA access is not reported here: the hardware stops the firmware and tells the host.
pub trait Datapath {
    /// Something below does the routing and filtering, as a kernel does for its sockets. The
    /// firmware then asks for no neighbour's address, and checks no destination address.
    const ROUTED: bool = false;

    /// How many doorbells it tells apart. Numbers that differ by a multiple of this share one.
    const DOORBELLS: usize = uenic_firmware_iface::Doorbell::COUNT;

    /// How many frames are taken, or sent, before the firmware looks at the clock and at its other
    /// work again.
    const BATCH: u32 = 256;
    /// Whether the long way costs more than a further poll, which may bring the receives that a frame
    /// lacks for the short way.
    const SHUNS_LONG_WAY: bool = false;

    /// [`can_transmit`](Self::can_transmit) speaks for two frames. Where the firmware takes time, it
    /// can then ask before it sends one, and need not wait to be asked for the next.
    const TAKES_TWO_FRAMES: bool = false;

    /// The furthest ahead that a poll's deadline may be: no less than the heartbeat's period.
    const LONGEST_SLEEP_NS: u64 = u64::MAX;

    /// The time. It never goes back.
    fn now(&self) -> Instant;

    /// The port's settings, read at start-up and when the host configures the firmware.
    fn port(&self) -> PortSettings;

    /// The secure domain of a job that the host has given the datapath keys for; else 0.
    fn domain_of(&self, _job: u32) -> u8 {
        0
    }

    /// The IOVA of the admin block, read at the first admin doorbell.
    fn admin_address(&self) -> u64;

    /// Takes the number of a doorbell that has rung since it was last taken.
    fn take_doorbell(&mut self) -> Option<u16>;

    /// Starts reading at least one byte of host memory, at any alignment. An aligned four-byte read
    /// is atomic.
    fn fetch(&mut self, from: HostSpan);

    /// If the oldest fetch has finished, moves its bytes into `into`, which has their length.
    fn take_fetched(&mut self, into: &mut [u8]) -> bool;

    /// Fenced: writes 1 to [`PUBLISH_BYTES`] bytes to host memory, at any alignment, and touches no
    /// other. The last four land last, and atomically, if they are an aligned word.
    fn publish(&mut self, address: u64, bytes: &[u8]);

    /// Fenced: raises an MSI-X vector.
    fn interrupt(&mut self, vector: u16);

    /// Copies the start of the oldest received frame into `head`. The frame stays the oldest
    /// until it is released. `None` also while too much earlier work is queued.
    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame>;

    /// The same as words, which may be put in `buffer`. They last until the frame is released.
    #[inline(always)]
    fn peek_words<'a>(&mut self, buffer: &'a mut HeadWords) -> Option<(FrameWord, &'a HeadWords)> {
        let mut bytes = [0; size_of::<HeadWords>()];
        let frame = self.peek_frame(bytes[PADDING_BYTES..].first_chunk_mut()?)?;
        for (word, bytes) in buffer.iter_mut().zip(bytes.as_chunks().0) {
            *word = u32::from_be_bytes(*bytes);
        }
        let mut word = FrameWord(0);
        word.set_len_bytes(frame.len_bytes.min(u16::MAX.into()) as u32);
        word.set_crc_ok(frame.crc_ok);
        word.set_is_mirrored(frame.is_mirrored);
        word.set_refusal(frame.refusal.map_or(0, |refusal| refusal as u32));
        word.set_domain(frame.domain);
        let ethertype = buffer[(PADDING_BYTES + ETHERNET_BYTES) / 4 - 1] as u16;
        word.set_is_ipv6(frame.crc_ok && ethertype == ETHERTYPE_IPV6);
        Some((word, buffer))
    }

    /// Writes part of the oldest frame, from `offset_bytes` on, to host memory.
    fn place(&mut self, offset_bytes: usize, to: HostSpan);

    /// Lets the oldest frame go, once any `place` has finished with it.
    fn release_frame(&mut self);

    /// Whether the wire is about to run dry. Waiting for this keeps the queue short, so that a
    /// resend or a short message never sits behind much bulk data. After `false`, the firmware
    /// must be polled again when there is room.
    fn can_transmit(&mut self) -> bool;

    /// Sends `head`, then the host bytes of `payload`, as one frame.
    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress);

    /// Fenced: sends `head` as one frame.
    fn reply(&mut self, head: &[u8], egress: Egress);

    /// Like [`transmit`](Self::transmit).
    #[inline(always)]
    fn transmit_words(
        &mut self,
        head: &(impl Headers + ?Sized),
        payload: HostSpan,
        egress: Egress,
    ) {
        head.with_bytes(|head| self.transmit(head, payload, egress));
    }

    /// Like [`reply`](Self::reply).
    #[inline(always)]
    fn reply_words(&mut self, head: &(impl Headers + ?Sized), egress: Egress) {
        head.with_bytes(|head| self.reply(head, egress));
    }

    /// While this is on, each frame that goes to the wire also arrives, whole and sealed, as a
    /// [mirrored](Frame::is_mirrored) one, as far as there is room. So does each that came
    /// encrypted, as it came, but with its domain.
    fn set_mirror(&mut self, is_on: bool);

    /// The memory that outlasts the firmware, where it keeps its log and its counters.
    fn retained(&mut self) -> &mut retained::Memory;

    /// Whether [`trace`](Self::trace) is of any use just now.
    fn is_tracing(&self) -> bool {
        true
    }

    /// Takes note of a step in a packet's life.
    fn trace(&mut self, _event: trace::Event) {}
}
