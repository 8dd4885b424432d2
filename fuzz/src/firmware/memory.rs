//! A host's memory and a looped wire around the firmware. Every access is checked against what the
//! host has granted at that moment.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::ops::Range;

use uenic_firmware::datapath::{
    Egress, FETCH_BYTES, FETCH_SLOTS, Frame, HEAD_BYTES, HostSpan, PUBLISH_BYTES, PortSettings,
};
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::{Datapath, Instant};
use uenic_firmware_iface::admin::{self, AdminStatus, Opcode, Reply};
use uenic_firmware_iface::queue::{CompletionControl, CompletionTail, ENTRIES_OFFSET};
use uenic_firmware_iface::{Handle, retained};
use zerocopy::FromBytes;

pub const ADMIN: u64 = 0x1000;
pub const OWN_IP: [u8; 4] = [192, 0, 2, 1];
const PAGE_BYTES: u64 = 256;
const MOST_FRAMES: usize = 64;

/// Memory that a command has given to the firmware.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The command.
    pub opcode: Opcode,
    pub handle: Handle,
    pub owner: (u32, u16),
    pub range: Range<u64>,
}

/// The command under way.
pub struct Pending {
    /// How many grants there were before it.
    pub grants_before: usize,
    /// Which grants end when it succeeds.
    pub revokes: Box<dyn Fn(&Grant) -> bool>,
}

pub struct Memory {
    pub now: Instant,
    pub doorbells: VecDeque<u16>,
    pub grants: Vec<Grant>,
    pub pending: Option<Pending>,
    pub reply: Option<Reply>,
    /// The requests that have been posted, and have not completed.
    pub outstanding: BTreeSet<u32>,
    /// The host has kept to the rings' rules, so each request must complete once.
    pub is_orderly: bool,
    pub successes: usize,
    /// A bit for each of the next frames: it is lost.
    pub losses: u16,
    pub is_wire_busy: bool,
    pub is_dma_stalled: bool,
    pages: BTreeMap<u64, [u8; PAGE_BYTES as usize]>,
    fetched: VecDeque<Vec<u8>>,
    frames: VecDeque<(Vec<u8>, Frame)>,
    is_mirroring: bool,
    retained: Box<retained::Memory>,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            now: Instant(0),
            doorbells: VecDeque::new(),
            grants: Vec::new(),
            pending: None,
            reply: None,
            outstanding: BTreeSet::new(),
            is_orderly: true,
            successes: 0,
            losses: 0,
            is_wire_busy: false,
            is_dma_stalled: false,
            pages: BTreeMap::new(),
            fetched: VecDeque::new(),
            frames: VecDeque::new(),
            is_mirroring: false,
            retained: Box::new([0; _]),
        }
    }

    pub fn has_news(&self) -> bool {
        !self.doorbells.is_empty() || !self.fetched.is_empty() && !self.is_dma_stalled
    }

    pub fn frames_waiting(&self) -> usize {
        self.frames.len()
    }

    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let page = self.pages.entry(address / PAGE_BYTES).or_insert([0; _]);
            let room = &mut page[(address % PAGE_BYTES) as usize..];
            let len = room.len().min(bytes.len());
            room[..len].copy_from_slice(&bytes[..len]);
            (address, bytes) = (address.wrapping_add(len as u64), &bytes[len..]);
        }
    }

    fn read(&self, mut address: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let page = self.pages.get(&(address / PAGE_BYTES)).unwrap_or(&[0; _]);
            let rest = &page[(address % PAGE_BYTES) as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
            address = address.wrapping_add(rest.len() as u64);
        }
        bytes
    }

    /// The grant that holds the span; `None` if it is empty, or in the admin block.
    fn check(&self, HostSpan { address, len_bytes }: HostSpan) -> Option<&Grant> {
        let end = address.checked_add(len_bytes.into()).expect("an access wraps around");
        if len_bytes == 0 || ADMIN <= address && end <= ADMIN + admin::BLOCK_BYTES as u64 {
            return None;
        }
        let holds = |grant: &&Grant| grant.range.start <= address && end <= grant.range.end;
        let grant = self.grants.iter().find(holds);
        assert!(grant.is_some(), "stray DMA at {address:#x}..{end:#x}, with {:x?}", self.grants);
        grant
    }

    fn take_reply(&mut self, reply: Reply) {
        let Pending { grants_before, revokes } = self.pending.take().expect("a second reply");
        if reply.status == AdminStatus::Ok as u8 {
            self.grants.retain(|grant| !revokes(grant));
        } else {
            self.grants.truncate(grants_before);
        }
        self.reply = Some(reply);
    }

    fn take_completion(&mut self, tail: CompletionTail) {
        let control = CompletionControl(tail.control.get());
        if !control.is_notice() {
            let was_posted = self.outstanding.remove(&tail.request.get());
            assert!(was_posted || !self.is_orderly, "it completed twice: {tail:?}");
            self.successes += usize::from(control.status() == 0);
        }
    }

    /// Only what goes to this port comes back.
    fn send(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        assert!(head.len() <= HEAD_BYTES);
        self.check(payload);
        let trailer_bytes = if egress.seal { TRAILER_BYTES } else { 0 };
        let len_bytes = head.len() + payload.len_bytes as usize + trailer_bytes;
        assert!(
            len_bytes <= 14 + usize::from(self.port().mtu_bytes),
            "a frame of {len_bytes} bytes"
        );
        let frame = Frame { len_bytes, crc_ok: egress.seal, ..Frame::default() };
        let is_lost = self.losses & 1 != 0;
        self.losses >>= 1;
        let comes_back = head.is_empty() || head.get(30..34) == Some(&OWN_IP);
        let copies = [(self.is_mirroring, true), (comes_back && !is_lost, false)];
        for (_, is_mirrored) in copies.into_iter().filter(|&(arrives, _)| arrives) {
            if self.frames.len() < MOST_FRAMES {
                self.frames.push_back((head.to_vec(), Frame { is_mirrored, ..frame }));
            }
        }
    }
}

impl Datapath for Memory {
    const ROUTED: bool = true;

    fn now(&self) -> Instant {
        self.now
    }

    fn port(&self) -> PortSettings {
        let ip = IpAddr::from(OWN_IP).into();
        PortSettings {
            mac: [2; 6],
            ip,
            mtu_bytes: 9000,
            prefix_len: 0,
            gateway: None,
            port_block: None,
        }
    }

    fn admin_address(&self) -> u64 {
        ADMIN
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        self.doorbells.pop_front()
    }

    fn fetch(&mut self, from: HostSpan) {
        assert!((1..=FETCH_BYTES).contains(&(from.len_bytes as usize)));
        assert!(self.fetched.len() < FETCH_SLOTS);
        self.check(from);
        self.fetched.push_back(self.read(from.address, from.len_bytes as usize));
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        let bytes = if self.is_dma_stalled { None } else { self.fetched.pop_front() };
        bytes.map(|bytes| into.copy_from_slice(&bytes)).is_some()
    }

    fn publish(&mut self, address: u64, bytes: &[u8]) {
        assert!((1..=PUBLISH_BYTES).contains(&bytes.len()));
        let grant = self.check(HostSpan { address, len_bytes: bytes.len() as u32 });
        let is_completion = grant.is_some_and(|grant| {
            grant.opcode == Opcode::CreateCompletionQueue
                && address >= grant.range.start + ENTRIES_OFFSET as u64
                && (address + bytes.len() as u64).is_multiple_of(64)
        });
        let replies = admin::REPLIES_OFFSET as u64..admin::HEARTBEAT_OFFSET as u64;
        if replies.contains(&address.wrapping_sub(ADMIN)) {
            self.take_reply(Reply::read_from_bytes(bytes).expect("a reply is written whole"));
        } else if is_completion && let Ok((_, tail)) = CompletionTail::read_from_suffix(bytes) {
            self.take_completion(tail);
        }
        self.write(address, bytes);
    }

    fn interrupt(&mut self, _vector: u16) {}

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let (bytes, frame) = self.frames.front()?;
        head.fill(0);
        head[..bytes.len()].copy_from_slice(bytes);
        Some(*frame)
    }

    fn place(&mut self, offset_bytes: usize, to: HostSpan) {
        let (_, frame) = self.frames.front().expect("there is a frame to place");
        assert!(offset_bytes + to.len_bytes as usize <= frame.len_bytes, "a read past the frame");
        self.check(to);
    }

    fn release_frame(&mut self) {
        self.frames.pop_front().expect("there is a frame to release");
    }

    fn can_transmit(&mut self) -> bool {
        !self.is_wire_busy && self.frames.len() < MOST_FRAMES / 2
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        self.send(head, payload, egress);
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        self.send(head, HostSpan::default(), egress);
    }

    fn set_mirror(&mut self, is_on: bool) {
        self.is_mirroring = is_on;
    }

    fn retained(&mut self) -> &mut retained::Memory {
        &mut self.retained
    }
}
