//! A device's secure domains. Each belongs to one job, whose JobID names it on the wire.

use std::net::SocketAddr;
use std::ops::Range;

use foldhash::HashMap;
use uenic_firmware::datapath::{PORT_BLOCK_LEN, Refusal};
use uenic_firmware::wire::net::{CRC_PREFIX_BYTES, Datagram, Hop};
use uenic_firmware::wire::tss::{COUNTER_BITS, GROWTH_BYTES, HEADER_BYTES, Header, ICV_BYTES};
use uenic_firmware::wire::{TRAILER_BYTES, pds, ses};

use crate::senders::Senders;
use crate::{Key, KeySet, PacketKey, Source};

/// How many domains a device has room for. They are numbered from 1, since 0 stands for none.
pub const DOMAINS: u8 = u8::MAX;
/// How many packets one [lease](Domains::lease) lasts for.
pub const LEASED_COUNTS: u64 = 1 << COUNTER_BITS;
/// From the IP source address to the end of a TSS header with a source identifier.
const MAX_CLEAR_BYTES: usize = CRC_PREFIX_BYTES + HEADER_BYTES + size_of::<u32>();

/// Every domain is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

struct Domain {
    job: u32,
    senders: [Option<Senders>; 2],
    sends_second: bool,
    own_key: Option<PacketKey>,
}

/// The domains of one device.
#[derive(Default)]
pub struct Domains {
    by_number: HashMap<u8, Domain>,
    numbers: HashMap<u32, u8>,
    last_number: u8,
    /// One sequence for all the domains and keys, so that it matters not which key comes back when.
    counts: Range<u64>,
    port_block: Option<u16>,
}

/// The SES header of a UDP payload, if it is a request.
fn request_in(packet: &[u8]) -> Option<ses::Request> {
    let (next, rest) = match pds::Header::parse(packet).ok()? {
        (pds::Header::Request(request), rest) => (request.next, rest),
        (pds::Header::Rudi(rudi), rest) => (rudi.next, rest),
        (pds::Header::Datagram(next), rest) => (next, rest),
        _ => return None,
    };
    ses::Request::parse(next, rest).ok().map(|(request, _)| request)
}

/// What the ICV covers besides the body: the addresses, the UDP header and the TSS header.
fn clear_part<'a>(
    datagram: &Datagram,
    header: &[u8],
    room: &'a mut [u8; MAX_CLEAR_BYTES],
) -> &'a [u8] {
    let (prefix, after) = room.split_first_chunk_mut().expect("it is longer");
    let start = datagram.write_crc_prefix(prefix);
    after[..header.len()].copy_from_slice(header);
    &room[start..CRC_PREFIX_BYTES + header.len()]
}

impl Domain {
    /// An absolute address names no job, and so would lead out of the domain. All but requests
    /// belong to a delivery context, which the firmware keeps within its domain.
    fn may_carry(&self, packet: &[u8]) -> bool {
        request_in(packet).is_none_or(|request| request.job == self.job && request.relative)
    }
}

impl Domains {
    /// For a device that owns the standard port, or has the block that starts at `port_block`.
    pub fn new(port_block: Option<u16>) -> Self {
        Self { port_block, ..Self::default() }
    }

    /// Lets it number [`LEASED_COUNTS`] packets from `first` on. Its numbers never go back.
    pub fn lease(&mut self, first: u64) {
        self.counts = self.counts.start.max(first)..first.saturating_add(LEASED_COUNTS);
    }

    /// Whether its lease has a number left. Without one, it sends nothing.
    pub fn has_counts(&self) -> bool {
        !self.counts.is_empty()
    }

    /// Whether no job has keys.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// The number of a job's domain, or 0.
    pub fn number_of(&self, job: u32) -> u8 {
        self.numbers.get(&job).copied().unwrap_or(0)
    }

    /// The job whose domain has this number.
    pub fn job_of(&self, number: u8) -> Option<u32> {
        self.by_number.get(&number).map(|domain| domain.job)
    }

    /// Gives a job a domain, or its domain other keys. A key that stays remembers what it has seen.
    /// A set without any key ends the domain.
    pub fn set(&mut self, job: u32, set: &KeySet) -> Result<(), Full> {
        let former = self.numbers.remove(&job);
        let former_domain = former.and_then(|number| self.by_number.remove(&number));
        if set.keys.iter().all(Option::is_none) {
            return Ok(());
        }
        let number = former.or_else(|| self.take_number()).ok_or(Full)?;
        let mut kept = former_domain.map(|domain| domain.senders).unwrap_or_default();
        let mut senders_of = |key: &Key| {
            let mut same = kept.iter_mut().filter_map(|it| it.take_if(|it| it.domain_key == *key));
            same.next().unwrap_or_else(|| Senders::new(key.clone()))
        };
        let senders = set.keys.each_ref().map(|key| key.as_ref().map(&mut senders_of));
        let domain = Domain { job, senders, sends_second: set.sends_second, own_key: None };
        self.by_number.insert(number, domain);
        self.numbers.insert(job, number);
        Ok(())
    }

    /// They are taken in turn, since a dead job's contexts go on naming its number for a while.
    fn take_number(&mut self) -> Option<u8> {
        let mut numbers = (self.last_number..DOMAINS).chain(0..self.last_number).map(|it| it + 1);
        self.last_number = numbers.find(|number| !self.by_number.contains_key(number))?;
        Some(self.last_number)
    }

    /// Whether a UDP payload that starts so may come or go in clear: not if it names a keyed job.
    #[inline]
    pub fn allows_in_clear(&self, packet: &[u8]) -> bool {
        self.is_empty() || request_in(packet).is_none_or(|request| self.number_of(request.job) == 0)
    }

    /// Takes a count for a packet of domain `number` whose transport headers are `head`. `None` if
    /// it must not be sent.
    pub fn sealer<'a>(&'a mut self, number: u8, head: &'a [u8]) -> Option<Sealer<'a>> {
        let domain = self.by_number.get_mut(&number).filter(|domain| domain.may_carry(head))?;
        let (has_second_key, count) = (domain.sends_second, self.counts.next()?);
        Some(Sealer {
            header: Header { has_second_key, domain: domain.job, source: None, count },
            domain_key: &domain.senders[usize::from(has_second_key)].as_ref()?.domain_key,
            own_key: &mut domain.own_key,
            port_block: self.port_block,
            head,
        })
    }

    /// Checks `packet`, the UDP payload behind these headers, and returns its domain's number, or 0
    /// if it is in clear. With a domain, `frame` then holds it as it would have come in clear, but for
    /// the value of its trailer.
    pub fn receive(
        &mut self,
        (hop, datagram): (&Hop, &Datagram),
        packet: &[u8],
        crc_ok: bool,
        frame: &mut Vec<u8>,
    ) -> Result<u8, Refusal> {
        if !Header::starts(packet) {
            let may_pass = !crc_ok || self.allows_in_clear(packet);
            return may_pass.then_some(0).ok_or(Refusal::WrongDomain);
        }
        let (header, body) = Header::parse(packet).map_err(|_| Refusal::Altered)?;
        let plain_bytes = body.len().checked_sub(ICV_BYTES).ok_or(Refusal::Altered)?;
        let (number, source) =
            (self.number_of(header.domain), self.source(datagram.source, &header));
        let domain = self.by_number.get_mut(&number).ok_or(Refusal::NoKey)?;
        let senders = &mut domain.senders[usize::from(header.has_second_key)];
        let senders = senders.as_mut().ok_or(Refusal::NoKey)?;

        let start = datagram.payload_offset();
        frame.resize(start, 0);
        frame.extend_from_slice(body);
        let mut room = [0; _];
        let clear = clear_part(datagram, &packet[..packet.len() - body.len()], &mut room);
        senders.decrypt(&source, &header, clear, &mut frame[start..])?;
        let payload_bytes = plain_bytes + TRAILER_BYTES;
        frame.truncate(start + payload_bytes);
        Datagram { payload_bytes: payload_bytes as u16, ..*datagram }.emit(hop, frame);
        domain.may_carry(&frame[start..]).then_some(number).ok_or(Refusal::WrongDomain)
    }

    /// Both ends use the standard port, or both a block.
    fn source(&self, from: SocketAddr, header: &Header) -> Source {
        let port_block = self.port_block.map(|_| from.port() & !(PORT_BLOCK_LEN - 1));
        Source { ip: from.ip(), port_block, identifier: header.source }
    }
}

/// The right to send one packet.
pub struct Sealer<'a> {
    header: Header,
    domain_key: &'a Key,
    own_key: &'a mut Option<PacketKey>,
    port_block: Option<u16>,
    head: &'a [u8],
}

impl Sealer<'_> {
    /// The headers for the wire, of a datagram that the firmware has sized for a CRC trailer.
    pub fn grown(datagram: &Datagram) -> Datagram {
        let payload_bytes = datagram.payload_bytes.saturating_add(GROWTH_BYTES as u16);
        Datagram { payload_bytes, ..*datagram }
    }

    /// Appends the UDP payload of `datagram`, which has the headers that it really leaves with.
    pub fn seal(self, datagram: &Datagram, payload: &[u8], out: &mut Vec<u8>) {
        let Self { header, domain_key, own_key, port_block, head } = self;
        let source = Source { ip: datagram.source.ip(), port_block, identifier: None };
        own_key.take_if(|key| !key.fits(&source, &header));
        let key = own_key.get_or_insert_with(|| PacketKey::new(domain_key, &source, &header));

        let (mut header_bytes, mut room) = ([0; HEADER_BYTES], [0; _]);
        header.emit(&mut header_bytes);
        out.extend_from_slice(&header_bytes);
        let start = out.len();
        // Encrypted in a copy, which its owner cannot change meanwhile.
        out.extend_from_slice(head);
        out.extend_from_slice(payload);
        let clear = clear_part(datagram, &header_bytes, &mut room);
        let icv = key.encrypt(&header, clear, &mut out[start..]);
        out.extend_from_slice(&icv);
    }
}
