//! The two ends and the network. Headers cross it as bytes; payloads are only accounted for.

use std::collections::BTreeMap;

use oorandom::Rand32;
use uenic_transport::receiver::{
    self, Claim, Delivery, Denial, Extent, Inbox, Incoming, Origin, Receiver, ReturnOrder,
    SmallData,
};
use uenic_transport::sender::{self, Bytes, Failure, Outbox, Peer, Route, Send, Sender};
use uenic_transport::storage::{Heap, Id};
use uenic_transport::trace::{Event, Tracer};
use uenic_transport::wire::ByteOut;
use uenic_transport::wire::envelope::HostAddress;
use uenic_transport::wire::net::Ip;
use uenic_transport::wire::pds::{self, Header, NextHeader};
use uenic_transport::wire::ses::{self, Extension, Heading, Part, Response, ReturnCode, Semantic};
use uenic_transport::{
    Action, Instant, Mailbox, Mode, Operation, Service, Settings, Tuning, congestion,
};

pub const MTU: u32 = 1024;
pub const ONE_WAY_NS: u64 = 5_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
pub const NEAR: HostAddress = HostAddress::new(Ip::v4(0xC000_0201), 4793);
pub const FAR: HostAddress = HostAddress::new(Ip::v4(0xC000_0202), 4793);

pub const TUNING: Tuning = Tuning {
    initial_timeout_ns: 200_000,
    min_timeout_ns: 50_000,
    min_probe_ns: 0,
    min_loss_age_ns: 0,
    ack_delay_ns: 2_000,
    ack_bytes: 16 << 10,
    paths: 64,
    burst_bytes: 0,
    ack_awaits_pause: false,
    congestion: congestion::Config {
        algorithm: congestion::Algorithm::Nscc,
        path_selection: congestion::PathSelection::Mixed,
        link_mbps: 0,
        base_round_trip_ns: 0,
        nominal_round_trip_ns: 8_000,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub to_receiver: bool,
    pub bytes: Vec<u8>,
    pub payload_bytes: u32,
    pub entropy: u16,
}

impl Packet {
    pub fn header(&self) -> Header {
        Header::parse(&self.bytes).unwrap().0
    }

    pub fn is_data(&self) -> bool {
        matches!(self.header(), Header::Request(_))
    }
}

fn encode(header: &Header, semantic: Semantic<'_>) -> Vec<u8> {
    let mut bytes = [0; 128];
    let len = ByteOut::fill(&mut bytes, |out| {
        header.write(out);
        semantic.write(out);
    });
    bytes[..len].to_vec()
}

/// Offsets and lengths.
type Ranges = Vec<(u32, u32)>;

/// The receiving application. A message's number travels as its header data, or else as its sender's
/// PID and index.
#[derive(Default)]
pub struct Application {
    pub receives_posted: usize,
    /// For each buffer taken: its size, and the ranges placed in it. `None` once given back.
    pub buffers: Vec<Option<(u32, Ranges)>>,
    pub delivered: Vec<usize>,
    pub aborted: usize,
    pub checks_coverage: bool,
    replies: Vec<Packet>,
}

impl Inbox<usize> for Application {
    fn claim_plain(&mut self, _: &Origin, _: Service, request: &ses::Request) -> Option<usize> {
        self.receives_posted = self.receives_posted.checked_sub(1)?;
        self.buffers.push(Some((request.message_bytes, Vec::new())));
        Some(self.buffers.len() - 1)
    }

    fn claim(&mut self, incoming: &Incoming) -> Result<Claim<usize>, Denial> {
        if incoming.action() != Action::Message || incoming.is_bare_announcement() {
            return Err(ReturnCode::UNSUPPORTED_OP.into());
        }
        let buffer = self.claim_plain(&incoming.origin, Service::Uet, &incoming.request);
        buffer.map(Claim::Granted).ok_or(ReturnCode::NO_MATCH.into())
    }

    fn expect_data(&mut self, _: &mut usize) -> Result<(), Denial> {
        unreachable!("no write is granted")
    }

    fn serve(&mut self, _: &Incoming) -> Result<SmallData, Denial> {
        Err(ReturnCode::UNSUPPORTED_OP.into())
    }

    fn start_return(&mut self, _: Instant, _: &usize, _: &ReturnOrder) -> Option<u32> {
        unreachable!("no read is granted")
    }

    fn drop_returns(&mut self, _: Instant, _: HostAddress, _: u16) {
        unreachable!("no read is granted")
    }

    fn reply_with(&mut self, _: &Origin, _: &Header, _: Semantic<'_>, _: (&usize, u32, u32)) {
        unreachable!("no read is granted")
    }

    fn place(&mut self, &buffer: &usize, offset_bytes: u32, payload: Extent) {
        let (size, ranges) =
            self.buffers[buffer].as_mut().expect("placed in a buffer that was given back");
        assert!(u64::from(offset_bytes) + u64::from(payload.len_bytes) <= u64::from(*size));
        ranges.push((offset_bytes, payload.len_bytes));
    }

    fn abort(&mut self, &buffer: &usize) {
        self.buffers[buffer].take().expect("given back twice");
        self.aborted += 1;
        self.receives_posted += 1;
    }

    fn finish(&mut self, buffer: &usize, last: &Incoming, data: Option<u64>, len_bytes: u32) {
        let numbered =
            |number| Mailbox { pid: (number >> 12) as u16, index: number as u16 & 0xFFF, key: 0 };
        let from = data.map_or(Service::sender_of(&last.request), numbered);
        self.finish_plain(buffer, &Delivery { peer: last.origin.peer, from, len_bytes });
    }

    fn finish_plain(&mut self, &buffer: &usize, delivery: &Delivery) {
        let (size, mut ranges) = self.buffers[buffer].take().expect("given back twice");
        ranges.sort_unstable();
        let end =
            ranges.iter().try_fold(0, |end, &(offset, len)| (offset == end).then_some(end + len));
        assert!(!self.checks_coverage || end == Some(size), "{ranges:?} do not tile {size} bytes");
        assert_eq!(delivery.len_bytes, size);
        self.delivered
            .push(usize::from(delivery.from.pid) << 12 | usize::from(delivery.from.index));
    }

    fn reply(&mut self, to: &Origin, header: &Header, semantic: Semantic<'_>) {
        let bytes = encode(header, semantic);
        self.replies.push(Packet {
            to_receiver: false,
            bytes,
            payload_bytes: 0,
            entropy: to.entropy,
        });
    }
}

#[derive(Default)]
struct Departures {
    /// Each with the message whose bytes it reads.
    packets: Vec<(Packet, Option<usize>)>,
    successes: Vec<(usize, u32)>,
}

impl Departures {
    fn push<To>(&mut self, route: Route<To>, bytes: Vec<u8>, payload_bytes: u32, message: usize) {
        let packet = Packet { to_receiver: true, bytes, payload_bytes, entropy: route.entropy };
        self.packets.push((packet, (payload_bytes > 0).then_some(message)));
    }
}

impl Tracer for Departures {
    fn is_tracing(&self) -> bool {
        false
    }

    fn trace(&mut self, _: Event) {}
}

impl Outbox<usize> for Departures {
    fn has_room(&mut self) -> bool {
        true
    }

    fn take_sent_bytes(&mut self) -> u32 {
        unreachable!("there is one job")
    }

    fn complete(&mut self, &number: &usize, len_bytes: u32) {
        self.successes.push((number, len_bytes));
    }

    fn query_mac(&mut self, _: HostAddress) {}

    fn send(
        &mut self,
        route: Route,
        header: &Header,
        semantic: Semantic<'_>,
        payload: Option<Bytes<'_, usize>>,
    ) {
        let (len_bytes, message) = payload.map_or((0, 0), |bytes| (bytes.len_bytes, *bytes.token));
        self.push(route, encode(header, semantic), len_bytes, message);
    }

    fn reply(&mut self, to: &Origin, header: &Header, semantic: Semantic<'_>) {
        let route = Route { to: to.peer, mac: to.mac, entropy: to.entropy };
        self.push(route, encode(header, semantic), 0, 0);
    }

    fn place(&mut self, _: Bytes<'_, usize>, _: u32) {
        unreachable!("nothing is read")
    }

    fn send_request(
        &mut self,
        route: Route<&HostAddress>,
        header: pds::Request,
        heading: &Heading,
        part: Part,
        &message: &usize,
    ) {
        self.push(
            route,
            encode(&Header::Request(header), Semantic::Request(heading, part)),
            part.len_bytes,
            message,
        );
    }
}

/// Given a packet and how many came before it, how long each of its copies takes to arrive.
pub type Network = Box<dyn FnMut(usize, &Packet) -> Vec<u64>>;

pub struct Pair {
    pub now: Instant,
    pub sender: Sender<usize, Heap>,
    pub receiver: Receiver<usize, Heap>,
    pub application: Application,
    pub network: Network,
    pub outcomes: BTreeMap<usize, Result<u32, Failure>>,
    pub sent: Vec<Packet>,
    pub template: Send,
    /// The sender, as the receiver sees it.
    pub near: HostAddress,
    /// With one, messages are not plain sends.
    pub operation: Option<Operation>,
    /// How many packets have taken the short way, as in the firmware. With `None`, none does.
    pub usual_requests: Option<usize>,
    pub usual_acks: Option<usize>,
    submitted: usize,
    in_flight: BTreeMap<(Instant, usize, usize), Packet>,
}

pub fn new_receiver(contexts: u16, records: u16) -> Receiver<usize, Heap> {
    Receiver::new(
        &mut Heap,
        &receiver::Capacity { contexts, assemblies: records, responses: records, tombstones: 0 },
        &TUNING,
    )
}

impl Pair {
    pub fn new() -> Self {
        Self::with_tables(16, 512)
    }

    pub fn with_tables(contexts: u16, records: u16) -> Self {
        let capacity = sender::Capacity {
            peers: 1,
            contexts,
            messages: 4096,
            packets: records,
            congested_peers: 1,
            shares: 0,
        };
        let mut sender = Sender::new(&mut Heap, &capacity, &TUNING);
        sender.configure(&Settings { payload_mtu: MTU as u16, ..Settings::default() }, 7);
        let peer: Id<Peer> = sender.hold_peer(FAR, Some([2; 6].into())).unwrap();
        Self {
            now: Instant(0),
            sender,
            receiver: new_receiver(contexts, records),
            application: Application {
                receives_posted: usize::MAX / 2,
                checks_coverage: true,
                ..Application::default()
            },
            network: Box::new(|_, _| vec![ONE_WAY_NS]),
            outcomes: BTreeMap::new(),
            sent: Vec::new(),
            template: Send { peer, job: 1, ..Send::default() },
            near: NEAR,
            operation: None,
            usual_requests: Some(0),
            usual_acks: Some(0),
            submitted: 0,
            in_flight: BTreeMap::new(),
        }
    }

    pub fn restart_receiver(&mut self, contexts: u16) {
        self.receiver = new_receiver(contexts, 512);
    }

    pub fn drop_if(&mut self, mut is_lost: impl FnMut(usize, &Packet) -> bool + 'static) {
        self.network = Box::new(
            move |nth, packet| if is_lost(nth, packet) { vec![] } else { vec![ONE_WAY_NS] },
        );
    }

    /// Loses `loss` of the packets, copies 5%, and delays each by up to a round trip.
    pub fn make_rough(&mut self, seed: u64, loss: f32) {
        let mut random = Rand32::new(seed);
        self.network = Box::new(move |_, _| {
            let copies =
                usize::from(random.rand_float() >= loss) + usize::from(random.rand_float() < 0.05);
            (0..copies)
                .map(|_| ONE_WAY_NS + u64::from(random.rand_range(0..2 * ONE_WAY_NS as u32)))
                .collect()
        });
    }

    /// Returns the message's number.
    pub fn send(&mut self, len_bytes: u32) -> usize {
        let number = self.submitted;
        self.submitted += 1;
        let from = Mailbox { pid: (number >> 12) as u16, index: number as u16 & 0xFFF, key: 0 };
        let send = Send { len_bytes, ..self.template };
        assert!(match self.operation {
            Some(operation) => {
                let operation = Operation { data: number as u64, has_data: true, ..operation };
                self.sender.submit_operation(self.now, &send, &operation, number)
            }
            None => self.sender.submit(self.now, Send { from, ..send }, number),
        });
        number
    }

    fn launch(&mut self, packet: Packet) {
        let nth = self.sent.len();
        for (copy, delay_ns) in (self.network)(nth, &packet).into_iter().enumerate() {
            self.in_flight.insert((self.now + delay_ns, nth, copy), packet.clone());
        }
        self.sent.push(packet);
    }

    /// What does not parse is dropped, as the firmware would.
    pub fn deliver(&mut self, packet: &Packet) {
        let Ok((header, rest)) = Header::parse(&packet.bytes) else { return };
        let origin = Origin { peer: self.near, entropy: packet.entropy, ..Origin::default() };
        let (now, application) = (self.now, &mut self.application);
        let (target, mut answers) = (Origin { peer: FAR, ..origin }, Departures::default());
        let words: Vec<_> =
            packet.bytes.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)).collect();
        match header {
            Header::Request(header) => {
                let Ok((request, after)) = ses::Request::parse(header.next, rest) else { return };
                let (receiver, len_bytes) = (&mut self.receiver, packet.payload_bytes);
                if let Some(words) = words.first_chunk()
                    && let Some(count) = &mut self.usual_requests
                    && receiver.handle_usual_request(now, &origin, words, len_bytes, application)
                {
                    return *count += 1;
                }
                let header_bytes = (packet.bytes.len() - after.len()) as u32;
                let payload = Extent { header_bytes, len_bytes };
                let mode = if header.sequence.ordered { Mode::Rod } else { Mode::Rud };
                let incoming =
                    Incoming { origin, mode, request, extension: Extension::None, payload };
                let _ = receiver.handle_request(now, &header, &incoming, application);
            }
            Header::Control(control) if packet.to_receiver => {
                let _ = self.receiver.handle_control(now, &origin, &control, application);
            }
            Header::Control(control) => {
                _ = self.sender.handle_control(now, &target, &control, &mut Departures::default());
            }
            Header::Rudi(_) | Header::Datagram(_) => {}
            Header::Ack(ack) => {
                let response =
                    Response::parse(rest).ok().filter(|_| ack.next == NextHeader::RESPONSE);
                if let Some((count, words)) = self.usual_acks.as_mut().zip(words.first_chunk()) {
                    let (sender, mut out) = (&mut self.sender, Departures::default());
                    let is_done = sender.handle_usual_ack(now, FAR, words, &mut out);
                    for (number, len_bytes) in out.successes {
                        let earlier = self.outcomes.insert(number, Ok(len_bytes));
                        assert_eq!(earlier, None, "message {number} completed twice");
                    }
                    if is_done {
                        return *count += 1;
                    }
                }
                if self.sender.handle_ack(now, FAR, &ack, response.as_ref(), &mut ()).is_err() {
                    self.sender.disown(&target, &ack, &mut answers);
                }
            }
            Header::Nack(nack) if packet.to_receiver => {
                self.receiver.handle_disowning(now, NEAR, &nack, application);
            }
            Header::Nack(nack) => _ = self.sender.handle_nack(now, &target, &nack, &mut answers),
        }
        answers.packets.into_iter().for_each(|(answer, _)| self.launch(answer));
    }

    fn step(&mut self) {
        while let Some(first) =
            self.in_flight.first_entry().filter(|first| first.key().0 <= self.now)
        {
            let packet = first.remove();
            self.deliver(&packet);
        }
        self.sender.handle_timeouts(self.now);
        self.receiver.handle_timeouts(self.now, &mut self.application);
        for reply in std::mem::take(&mut self.application.replies) {
            self.launch(reply);
        }
        let mut departures = Departures::default();
        self.sender.transmit(self.now, &mut departures);
        for (packet, message) in departures.packets {
            let has_ended = message.is_some_and(|number| self.outcomes.contains_key(&number));
            assert!(!has_ended, "read the buffer of a message that had ended");
            self.launch(packet);
        }
        while let Some((number, outcome)) = self.sender.poll_completion() {
            assert_eq!(
                self.outcomes.insert(number, outcome),
                None,
                "message {number} completed twice"
            );
        }
    }

    pub fn cancel(&mut self, mut chosen: impl FnMut(usize) -> bool) {
        let outcomes = &mut self.outcomes;
        self.sender.cancel(ReturnCode::CANCELLED, |&number, _| {
            chosen(number) && outcomes.insert(number, Err(Failure::Cancelled)).is_none()
        });
    }

    pub fn run_for(&mut self, duration_ns: u64) {
        let (end, mut repeats) = (self.now + duration_ns, 0);
        loop {
            self.step();
            let arrival = self.in_flight.first_key_value().map_or(Instant::NEVER, |(key, _)| key.0);
            let next = arrival.min(self.sender.next_deadline()).min(self.receiver.next_deadline());
            // Timers are handled a few at a time.
            repeats = if next > self.now { 0 } else { repeats + 1 };
            assert!(repeats < 20, "a timer is due again and again");
            self.now = next.clamp(self.now, end);
            if next > end {
                return;
            }
        }
    }

    /// Runs past every deadline, and checks the promise: each message completed once, a success was
    /// delivered, nothing was delivered twice, and nothing is left.
    pub fn settle(&mut self) {
        self.run_for(300 * SECOND);
        assert_eq!(self.outcomes.len(), self.submitted, "some message never completed");
        let mut delivered = self.application.delivered.clone();
        delivered.sort_unstable();
        assert!(delivered.windows(2).all(|two| two[0] != two[1]), "delivered twice: {delivered:?}");
        for (number, outcome) in &self.outcomes {
            let was_delivered = delivered.binary_search(number).is_ok();
            match outcome {
                Ok(_) => assert!(was_delivered, "message {number} succeeded undelivered"),
                Err(Failure::Refused(_)) => {
                    assert!(!was_delivered, "message {number} was refused and delivered")
                }
                Err(_) => {}
            }
        }
        self.assert_nothing_is_held();
    }

    pub fn assert_nothing_is_held(&self) {
        assert!(self.sender.is_empty() && self.receiver.is_empty());
        assert!(self.application.buffers.iter().all(Option::is_none));
    }

    pub fn failures(&self) -> Vec<(usize, Failure)> {
        self.outcomes
            .iter()
            .filter_map(|(&number, outcome)| Some((number, outcome.err()?)))
            .collect()
    }
}
