//! Reading the firmware's performance agent on other devices, page by page.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use uenic_firmware_iface::management::{GET, PAGE_COUNTERS, PERFORMANCE_CLASS};

use super::{Agent, AgentConfig, Datagram, Delivery, Event, Message, QueryError};
use crate::{Counters, Device, Error, Result};

/// How many devices are asked at once. An absent one holds an address handle, a message and a
/// delivery context until it times out, and the smallest card has few.
const WIDTH: usize = 16;

/// One device's counters. They are read a few at a time, so they are not of one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The partition that it answered in.
    pub partition: u16,
    /// The time since it was powered on. Only then do its counters start anew.
    pub uptime: Duration,
    /// Those that an older firmware lacks are zero.
    pub counters: Counters,
}

/// What has been read of one device.
#[derive(Debug)]
struct Progress {
    peer: SocketAddr,
    uptime_ns: u64,
    values: Vec<u64>,
}

impl Progress {
    /// Takes a page, and returns the reading if that was the last.
    fn add(&mut self, response: &Datagram) -> Result<Option<Reading>, QueryError> {
        let Message { code, payload, .. } = &response.message;
        if *code != 0 {
            return Err(QueryError::Refused(*code));
        }
        let ([uptime, page @ ..], []) = payload.as_chunks() else {
            return Err(QueryError::Malformed);
        };
        if page.len() > PAGE_COUNTERS {
            return Err(QueryError::Malformed);
        }
        let uptime_ns = u64::from_be_bytes(*uptime);
        if uptime_ns < self.uptime_ns {
            return Err(QueryError::Restarted);
        }
        self.uptime_ns = uptime_ns;
        self.values.extend(page.iter().map(|&value| u64::from_be_bytes(value)));
        let is_last = page.len() < PAGE_COUNTERS || self.values.len() >= Counters::COUNT;
        Ok(is_last.then(|| Reading {
            partition: response.partition,
            uptime: Duration::from_nanos(uptime_ns),
            counters: Counters::from_values(self.values.iter().copied()),
        }))
    }
}

/// Reads the counters of any number of devices. Their hosts take no part.
///
/// ```
/// use std::net::SocketAddr;
/// use std::time::Duration;
/// use uenic::Device;
/// use uenic::inband::{Delivery, Sweep};
///
/// let (near, far) = (Device::open("udp:127.0.0.1:0")?, Device::open("udp:127.0.0.1:0")?);
/// let peer = SocketAddr::new(far.port()?.ip, far.port()?.udp_port);
/// let mut sweep = Sweep::new(&near, [peer], &Delivery::default().retries(100))?;
/// while !sweep.is_done() {
///     if let Some((peer, reading)) = sweep.wait(Duration::from_secs(1))? {
///         println!("{peer} has dropped {} frames", reading?.counters.rx_drops);
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Sweep {
    agent: Agent,
    device: Device,
    delivery: Delivery,
    waiting: VecDeque<SocketAddr>,
    /// By the transaction id of the page that is being asked for.
    under_way: BTreeMap<u32, Progress>,
    width: usize,
}

impl Sweep {
    /// Registers a client, which under a broker may be refused a partition other than its job's.
    pub fn new(
        device: &Device,
        peers: impl IntoIterator<Item = SocketAddr>,
        delivery: &Delivery,
    ) -> Result<Self> {
        if delivery.timeout.is_zero() {
            return Err(Error::InvalidArgument("a sweep needs a timeout longer than zero".into()));
        }
        let client = AgentConfig::client(PERFORMANCE_CLASS);
        let agent = match delivery.key()? {
            0 => Agent::register(device, &client),
            // If that is its job's partition after all, a tenant may still ask in it.
            key => Agent::register(device, &client.tied_to(key)).or_else(|error| match error {
                Error::Forbidden { .. } => Agent::register(device, &client),
                error => Err(error),
            }),
        }?;
        Ok(Self {
            agent,
            device: device.clone(),
            delivery: *delivery,
            waiting: peers.into_iter().collect(),
            under_way: BTreeMap::new(),
            width: WIDTH,
        })
    }

    /// Whether every peer has been reported.
    pub fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.under_way.is_empty()
    }

    /// Sleeps until one more peer has been read or given up, in any order. Returns none if `timeout`
    /// passes first, or the sweep is done.
    pub fn wait(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<(SocketAddr, Result<Reading, QueryError>)>> {
        let end = self.device.now().saturating_add(timeout);
        while !self.is_done() {
            self.start_more()?;
            let (transaction, response) =
                match self.agent.wait(end.saturating_sub(self.device.now()))? {
                    Some(Event::Response(response)) => (response.transaction, Ok(response)),
                    Some(Event::Failed { transaction, cause }) => (transaction, Err(cause)),
                    Some(Event::Request(_)) | None => break,
                };
            let Some(mut progress) = self.under_way.remove(&transaction) else { continue };
            match response.and_then(|response| progress.add(&response)).transpose() {
                Some(outcome) => return Ok(Some((progress.peer, outcome))),
                None => self.ask_for_next_page(progress)?,
            }
        }
        Ok(None)
    }

    fn start_more(&mut self) -> Result<()> {
        while self.under_way.len() < self.width
            && let Some(&peer) = self.waiting.front()
        {
            match self.ask_for_next_page(Progress { peer, uptime_ns: 0, values: Vec::new() }) {
                Ok(()) => drop(self.waiting.pop_front()),
                Err(error @ Error::InvalidArgument(_)) => return Err(error),
                Err(error) if self.under_way.is_empty() => return Err(error),
                // A table or a limit allows no more address handles than these.
                Err(_) => self.width = self.under_way.len(),
            }
        }
        Ok(())
    }

    fn ask_for_next_page(&mut self, progress: Progress) -> Result<()> {
        let attribute = (progress.values.len() / PAGE_COUNTERS) as u8;
        let request = Message { code: GET, attribute, payload: Vec::new() };
        let transaction = self.agent.ask(progress.peer, request, &self.delivery)?;
        self.under_way.insert(transaction, progress);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outcome of the last of these answers, each a status and a payload.
    fn after(answers: &[(u8, &[u8])]) -> Result<Option<Reading>, QueryError> {
        let from = "192.0.2.2:4793".parse().unwrap();
        let mut progress = Progress { peer: from, uptime_ns: 0, values: Vec::new() };
        answers.iter().try_fold(None, |_, &(code, payload)| {
            let message = Message { code, attribute: 0, payload: payload.into() };
            progress.add(&Datagram { from, partition: 1, transaction: 0, message, index: 4 })
        })
    }

    fn words(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_be_bytes()).collect()
    }

    #[test]
    fn a_firmware_with_fewer_counters_ends_on_a_short_page() {
        let pages = [words(&[7, 1, 2, 3, 4, 5]), words(&[9, 6])];
        assert_eq!(after(&[(0, &pages[0])]), Ok(None));
        let reading = after(&[(0, &pages[0]), (0, &pages[1])]).unwrap().unwrap();
        assert_eq!(reading.uptime, Duration::from_nanos(9));
        assert_eq!(reading.counters.values()[..7], [1, 2, 3, 4, 5, 6, 0]);
    }

    #[test]
    fn an_agent_with_endless_pages_is_read_only_as_far_as_there_are_names() {
        let page = words(&[7, 1, 2, 3, 4, 5]);
        let pages = vec![(0, &page[..]); Counters::COUNT.div_ceil(PAGE_COUNTERS)];
        assert_eq!(after(&pages[1..]), Ok(None));
        assert!(after(&pages).unwrap().is_some());
    }

    #[test]
    fn answers_that_are_no_pages_are_errors() {
        for len in [0, 7, 9, 47, 56, 256] {
            assert_eq!(after(&[(0, &vec![0; len])]), Err(QueryError::Malformed), "{len} bytes");
        }
        assert_eq!(after(&[(3, &words(&[7]))]), Err(QueryError::Refused(3)));
        let pages = [words(&[7, 1, 2, 3, 4, 5]), words(&[6])];
        assert_eq!(after(&[(0, &pages[0]), (0, &pages[1])]), Err(QueryError::Restarted));
    }
}
