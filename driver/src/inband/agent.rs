//! One agent's endpoint, and the transactions that it has under way.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use uenic_firmware::wire::ses::MAX_PID_OR_INDEX;
use uenic_firmware_iface::management::{FIRST_CLIENT_INDEX, Header, PERFORMANCE_CLASS};

use super::{AgentConfig, Datagram, Delivery, Event, MAX_PAYLOAD_BYTES, Message, QueryError};
use crate::{
    Address, AddressHandle, Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Error,
    Operation, Request, Result, Table, Transport,
};

/// Of requests and answers under way, and of datagrams that can arrive between two waits.
const DEPTH: usize = 64;
/// How long a datagram that expects no response may wait for its peer's link address.
const ONE_WAY_PATIENCE: Duration = Duration::from_secs(1);

/// A device, and an agent's index there.
type Peer = (SocketAddr, u16);

struct Outgoing {
    to: Peer,
    header: Header,
    transaction: u32,
    payload: Vec<u8>,
    /// Zero if no response is expected.
    timeout: Duration,
    retries_left: u8,
    deadline: Duration,
    /// The device still has a copy to send, so another would only queue up behind it.
    is_queued: bool,
}

impl Outgoing {
    fn is_answered_by(&self, response: &Datagram) -> bool {
        !self.timeout.is_zero()
            && self.to == (response.from, response.index)
            && self.header.attribute() == response.message.attribute
            && [0, response.partition].contains(&self.header.partition())
    }
}

/// Sends and receives one class's datagrams. It takes one of the device's endpoints.
///
/// It has no thread: retries and timeouts happen in [`wait`](Self::wait). Dropping it gives up what
/// it has not sent yet.
///
/// ```
/// # use std::time::Duration;
/// use uenic::inband::{Agent, AgentConfig, Delivery, Event, Message, QueryError};
///
/// let device = uenic::Device::open("udp:127.0.0.1:0")?;
/// let mut client = Agent::register(&device, &AgentConfig::client(0x30))?;
///
/// // Nobody serves that class here. The module's example has a server.
/// let delivery = Delivery::default().timeout(Duration::from_millis(10)).retries(1);
/// client.ask(client.address(), Message::new(1, 7, b"temperature"), &delivery)?;
/// let event = client.wait(Duration::from_secs(60))?;
/// assert!(matches!(event, Some(Event::Failed { cause: QueryError::TimedOut, .. })));
/// # Ok::<(), uenic::Error>(())
/// ```
pub struct Agent {
    endpoint: Endpoint,
    completions: CompletionQueue,
    device: Device,
    config: AgentConfig,
    handles: BTreeMap<Peer, AddressHandle>,
    /// By the id of its sends, which for a request is its transaction id.
    outgoing: BTreeMap<u32, Outgoing>,
    next_id: u32,
    /// Completions since the timers were last looked at.
    taken_in_a_row: usize,
    discarded: u64,
}

impl Agent {
    /// Registers an agent on the device.
    pub fn register(device: &Device, config: &AgentConfig) -> Result<Self> {
        let completions = device.completion_queue(2 * DEPTH)?;
        let mut endpoint = make_endpoint(device, &completions, config)?;
        for buffer in device.buffers(DEPTH, MAX_PAYLOAD_BYTES)? {
            endpoint.receive(buffer, 0)?;
        }
        Ok(Self {
            endpoint,
            completions,
            device: device.clone(),
            config: *config,
            handles: BTreeMap::new(),
            outgoing: BTreeMap::new(),
            // So that a late response to an earlier agent in this place fits nothing.
            next_id: device.random() as u32,
            taken_in_a_row: 0,
            discarded: 0,
        })
    }

    /// Where other devices reach this one.
    pub fn address(&self) -> SocketAddr {
        let Address { ip, port, .. } = self.endpoint.address();
        SocketAddr::new(ip, port)
    }

    /// How many datagrams were of no use: late, repeated or stray responses, and requests to a client.
    pub fn discarded(&self) -> u64 {
        self.discarded
    }

    /// Sends a request to the class's server on a device, and returns its transaction id. If it
    /// expects a response, it ends in exactly one [`Event`]. Up to 64 can be under way.
    pub fn ask(&mut self, to: SocketAddr, message: Message, delivery: &Delivery) -> Result<u32> {
        let to = (SocketAddr::new(to.ip().to_canonical(), to.port()), self.config.class.into());
        let header = header_of(&message, delivery.key()?, false);
        self.send(to, header, self.next_id, message.payload, delivery)
    }

    /// Answers a request, in the partition that it came in. The answer goes once.
    pub fn answer(&mut self, request: &Datagram, status: u8, payload: &[u8]) -> Result<()> {
        let Datagram { from, index, partition, transaction, .. } = *request;
        let mut header = header_of(&request.message, partition, true);
        header.set_code(status);
        let once = Delivery::default().timeout(Duration::ZERO);
        self.send((from, index), header, transaction, payload.into(), &once).map(drop)
    }

    /// Sleeps until there is an event. Returns none if `timeout` passes first.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let end = self.device.now().saturating_add(timeout);
        let mut sleep = Duration::ZERO;
        loop {
            // What has arrived comes before the timers, but a flood must not hold those up.
            while self.taken_in_a_row < 2 * DEPTH
                && let Some(completion) = self.next_completion(std::mem::take(&mut sleep))?
            {
                self.taken_in_a_row += 1;
                if let Some(event) = self.take(completion)? {
                    return Ok(Some(event));
                }
            }
            self.taken_in_a_row = 0;
            self.release_idle_handles();
            let now = self.device.now();
            if let Some(event) = self.handle_timeouts(now)? {
                return Ok(Some(event));
            }
            if now >= end {
                return Ok(None);
            }
            let deadlines = self.outgoing.values().map(|outgoing| outgoing.deadline);
            sleep = deadlines.fold(end, Duration::min).saturating_sub(now);
        }
    }

    fn send(
        &mut self,
        to: Peer,
        header: Header,
        transaction: u32,
        payload: Vec<u8>,
        &Delivery { timeout, retries, .. }: &Delivery,
    ) -> Result<u32> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(Error::InvalidArgument(format!(
                "a management datagram holds at most {MAX_PAYLOAD_BYTES} bytes, not {}",
                payload.len()
            )));
        }
        if self.outgoing.len() == DEPTH {
            return Err(Error::Full { table: Table::SendQueue, limit: DEPTH });
        }
        if !self.handles.contains_key(&to) {
            self.release_idle_handles();
            let address = Address { port: to.0.port(), index: to.1, ..Address::new(to.0.ip()) };
            self.handles.insert(to, self.device.address_handle(address)?);
        }
        let id = self.next_id;
        let request = Request::send(&self.handles[&to], &payload[..]);
        self.endpoint.post(request.data(header.join(transaction)), id.into())?;
        let patience = if timeout.is_zero() { ONE_WAY_PATIENCE } else { timeout };
        let outgoing = Outgoing {
            to,
            header,
            transaction,
            payload,
            timeout,
            retries_left: if timeout.is_zero() { 0 } else { retries },
            deadline: self.device.now().saturating_add(patience),
            is_queued: true,
        };
        self.outgoing.insert(id, outgoing);
        self.next_id = id.wrapping_add(1);
        Ok(id)
    }

    /// A handle outlasts its last event, since the next request is often for the same peer.
    /// Dropping it also takes back what still waits for the peer's link address.
    fn release_idle_handles(&mut self) {
        self.handles.retain(|peer, _| self.outgoing.values().any(|it| it.to == *peer));
    }

    fn next_completion(&mut self, timeout: Duration) -> Result<Option<Completion>> {
        Ok(self.completions.wait(timeout)?.next())
    }

    fn take(&mut self, completion: Completion) -> Result<Option<Event>> {
        if completion.operation == Operation::Send {
            return Ok(self.end_send(&completion));
        }
        let event = datagram_of(&completion).and_then(|(datagram, is_response)| {
            if !is_response {
                return self.config.serves.then_some(Event::Request(datagram));
            }
            self.outgoing.get(&datagram.transaction).filter(|it| it.is_answered_by(&datagram))?;
            self.outgoing.remove(&datagram.transaction);
            Some(Event::Response(datagram))
        });
        self.discarded += u64::from(event.is_none());
        match completion.result {
            Ok(()) => self.endpoint.receive(completion.buffer, 0)?,
            // Posted again, it would only fail again at once.
            Err(failure) => {
                self.device.shared.healthy()?;
                return Err(Error::DeviceFailed(format!("an agent's receive ended: {failure}")));
            }
        }
        Ok(event)
    }

    fn end_send(&mut self, completion: &Completion) -> Option<Event> {
        let Entry::Occupied(mut entry) = self.outgoing.entry(completion.id as u32) else {
            return None;
        };
        entry.get_mut().is_queued = false;
        if completion.result.is_ok() && !entry.get().timeout.is_zero() {
            return None;
        }
        failure_of(&entry.remove(), QueryError::NotSent(completion.result.err()?))
    }

    fn handle_timeouts(&mut self, now: Duration) -> Result<Option<Event>> {
        while let Some((&id, late)) = self.outgoing.iter_mut().find(|(_, it)| it.deadline <= now) {
            if late.retries_left == 0 {
                let event = failure_of(late, QueryError::TimedOut);
                self.outgoing.remove(&id);
                match event {
                    Some(_) => return Ok(event),
                    None => continue,
                }
            }
            late.retries_left -= 1;
            late.deadline = now.saturating_add(late.timeout);
            if !late.is_queued {
                let request = Request::send(&self.handles[&late.to], &late.payload[..]);
                let request = request.data(late.header.join(late.transaction));
                match self.endpoint.post(request, id.into()).map_err(Error::from) {
                    Ok(()) => late.is_queued = true,
                    // The attempt is lost, as it might have been on the wire.
                    Err(Error::Full { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(None)
    }
}

fn make_endpoint(
    device: &Device,
    completions: &CompletionQueue,
    config: &AgentConfig,
) -> Result<Endpoint> {
    let mut plain = EndpointConfig::new(Transport::Uud).key(0).depth(DEPTH, DEPTH);
    plain.management = config.management()?;
    // A place that is taken gives `None`.
    let at = |index| match device.endpoint(completions, &plain.clone().at(0, index)) {
        Err(Error::AddressInUse { .. }) => None,
        made => Some(made),
    };
    let (class, clients) = (config.class, FIRST_CLIENT_INDEX..=MAX_PID_OR_INDEX);
    let (made, cause) = match (config.serves, class) {
        (true, PERFORMANCE_CLASS) => (None, format!("the firmware serves class {class:#04x}")),
        (true, _) => (at(class.into()), format!("class {class:#04x} has a server already")),
        (false, _) => {
            let count = clients.len();
            let mut indices = clients.cycle().skip(device.random() as usize % count).take(count);
            (indices.find_map(at), "every place for a management client is taken".into())
        }
    };
    made.unwrap_or_else(|| {
        let remedy = "drop another agent first, or choose another class".into();
        Err(Error::InUse { device: device.info().name, cause, remedy })
    })
}

fn header_of(message: &Message, partition: u16, is_response: bool) -> Header {
    let mut header = Header(0);
    header.set_is_response(is_response);
    header.set_partition(partition);
    header.set_code(message.code);
    header.set_attribute(message.attribute);
    header
}

/// With whether it is a response.
fn datagram_of(completion: &Completion) -> Option<(Datagram, bool)> {
    let (Address { ip, port, index, .. }, data) = (completion.source?, completion.data?);
    let (header, transaction) = Header::split(data);
    let (code, attribute) = (header.code(), header.attribute());
    let message = Message { code, attribute, payload: completion.buffer.to_vec() };
    let (from, partition) = (SocketAddr::new(ip, port), header.partition());
    Some((Datagram { from, partition, transaction, message, index }, header.is_response()))
}

/// An answer that was not sent has no event: its asker tries again.
fn failure_of(outgoing: &Outgoing, cause: QueryError) -> Option<Event> {
    let transaction = outgoing.transaction;
    (!outgoing.header.is_response()).then_some(Event::Failed { transaction, cause })
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Agent(class {:#04x} at {})", self.config.class, self.address())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Failure;

    /// A tenant writes its own descriptors, so only the firmware can keep it from this.
    #[test]
    fn a_client_cannot_send_to_another_client() {
        let device = Device::open("udp:127.0.0.1:0").unwrap();
        let register = || Agent::register(&device, &AgentConfig::client(1)).unwrap();
        let (mut sender, other) = (register(), register());
        let (to, patience) = (other.endpoint.address().index, Duration::from_secs(60));
        let delivery = Delivery::default().timeout(patience);
        let transaction = sender
            .send((other.address(), to), Header(0), sender.next_id, vec![], &delivery)
            .unwrap();
        let cause = QueryError::NotSent(Failure::Unsupported);
        assert_eq!(sender.wait(patience).unwrap(), Some(Event::Failed { transaction, cause }));
    }
}
