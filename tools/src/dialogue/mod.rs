//! A conversation between one client and one server: calling, turning others away, noticing
//! silence, and parting.
//!
//! Each turn of a caller's loop is [`wait`](Dialogue::wait), [`next`](Dialogue::next) until there is
//! no more, and [`flush`](Dialogue::flush). Only `wait`, [`spin`](Dialogue::spin) and
//! [`abandon`](Dialogue::abandon) block.

mod message;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use uenic::{AddressHandle, Buffer, Completion, Device, Failure};

pub use self::message::{HEADER_BYTES, Header, Kind, Message};
use crate::interrupt;
use crate::station::{DEVICE_HEAD_START, Service, Station, post_receives, send_failed, socket_of};

/// Holds any message but a piece of a file, and fits the smallest payload MTU.
pub const CONTROL_BYTES: usize = 1024;
/// How many such messages may be on their way, and so how many receives to keep for them.
pub const CONTROL_DEPTH: usize = 32;
const MAX_REFUSALS: usize = 4;

/// For how long a server's device may say that there is no such endpoint: it may be starting.
const CALL_RETRY_LIMIT: Duration = Duration::from_secs(1);
const CALL_RETRY_PERIOD: Duration = Duration::from_millis(50);
const STILL_HERE_PERIOD: Duration = Duration::from_millis(100);
/// Many round trips, but a small part of a scheduler's time slice.
const SPIN_LIMIT: Duration = Duration::from_micros(100);
const PARTING_LIMIT: Duration = Duration::from_secs(10);
const ABANDON_LIMIT: Duration = Duration::from_secs(1);

/// The ids of the dialogue's own operations. The caller may use those between the first two.
const PIECE: u64 = 0;
const RECEIVE: u64 = 1 << 32;
const HELLO: u64 = RECEIVE + 1;
const CONTROL: u64 = RECEIVE + 2;
const FIRST_REFUSAL: u64 = RECEIVE + 3;

pub enum Event {
    /// Give its buffer back with [`Dialogue::recycle`].
    Message(Message),
    /// An operation that the caller posted has succeeded.
    Completed(Completion),
}

/// The receives that a dialogue keeps posted, and the room it leaves for its caller's operations.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub receives: usize,
    pub receive_bytes: usize,
    pub caller_depth: usize,
}

struct Peer {
    handle: AddressHandle,
    socket: SocketAddr,
    tag: u32,
    is_lost: bool,
}

/// A hello that has not been delivered yet.
struct Call {
    body: Vec<u8>,
    due_at: Option<Duration>,
}

pub struct Dialogue {
    pub station: Station,
    /// Starts a hello's body, so that each command takes calls only from its counterpart.
    greeting: &'static str,
    peer: Option<Peer>,
    call: Option<Call>,
    refused: [Option<AddressHandle>; MAX_REFUSALS],
    inbox: VecDeque<Completion>,
    outbox: VecDeque<(Header, Vec<u8>)>,
    spare: Vec<Buffer>,
    to_repost: Vec<Buffer>,
    /// Sends to the peer, the caller's among them.
    in_flight: usize,
    now: Duration,
    started_at: Duration,
    heard_at: Duration,
    still_here_at: Duration,
    parting_since: Option<Duration>,
}

/// A number that another process is unlikely to choose.
pub fn random_tag() -> u32 {
    RandomState::new().hash_one(()) as u32
}

impl Dialogue {
    /// Posts the receives. The first peer whose hello has this `greeting` gets the dialogue.
    pub fn new(
        device: &Device,
        service: Service,
        greeting: &'static str,
        capacity: Capacity,
    ) -> Result<Self> {
        let depth = capacity.receives.max(capacity.caller_depth + CONTROL_DEPTH);
        let mut station = Station::new(device, service, depth)?;
        let receives = device.buffers(capacity.receives, capacity.receive_bytes)?;
        post_receives(&mut station.endpoint, receives, RECEIVE)?;
        let spare = device.buffers(CONTROL_DEPTH, CONTROL_BYTES)?;
        let now = device.now();
        Ok(Self {
            station,
            greeting,
            peer: None,
            call: None,
            refused: Default::default(),
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
            spare,
            to_repost: Vec::new(),
            in_flight: 0,
            now,
            started_at: now,
            heard_at: now,
            still_here_at: now,
            parting_since: None,
        })
    }

    /// Makes this the client's side. The hello leaves at the next flush.
    pub fn call(&mut self, server: SocketAddr, tag: u32, request: &[u8]) -> Result<()> {
        let handle = self.handle_for(server)?;
        self.peer = Some(Peer { handle, socket: server, tag, is_lost: false });
        let body = [self.greeting.as_bytes(), request].concat();
        self.call = Some(Call { body, due_at: Some(self.now) });
        Ok(())
    }

    /// The peer, once a hello has passed between us.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer.as_ref().filter(|_| self.call.is_none()).map(|peer| peer.socket)
    }

    /// The device's time when the last wait ended.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Waits at most `patience` for something to happen, and returns whether anything did.
    pub fn wait(&mut self, patience: Duration) -> Result<bool> {
        self.inbox.extend(self.station.completions.wait(patience)?);
        self.now = self.station.device.now();
        Ok(!self.inbox.is_empty())
    }

    /// Polls while the peer is quick, and sleeps once it is not: it may be waiting for this core.
    pub fn spin(&mut self) -> Result<bool> {
        let is_quick = self.now - self.heard_at < SPIN_LIMIT;
        self.wait(if is_quick { Duration::ZERO } else { interrupt::CHECK_PERIOD })
    }

    /// The next thing that concerns the caller. It fails if the peer has given up or is lost.
    pub fn next(&mut self) -> Result<Option<Event>> {
        while let Some(completion) = self.inbox.pop_front() {
            match self.interpret(completion) {
                Ok(None) => {}
                Ok(event) => return Ok(event),
                Err(error) => return Err(self.lose_peer(error)),
            }
        }
        Ok(None)
    }

    /// Posts what is waiting. It fails on a signal, and if the peer has been silent for too long.
    pub fn flush(&mut self) -> Result<()> {
        interrupt::check()?;
        self.post()?;
        let service = self.station.service;
        let Some(peer) = &self.peer else {
            return service.check_wait_for_caller(self.now - self.started_at);
        };
        let extra = if self.in_flight > 0 { DEVICE_HEAD_START } else { Duration::ZERO };
        if self.now - self.heard_at >= service.patience() + extra {
            bail!(
                "timed out: {} has made no progress for {:?}; it has died or is stopped, or \
                 --timeout is too short",
                peer.socket,
                service.patience()
            );
        }
        Ok(())
    }

    /// Queues a short message for the peer.
    pub fn say(&mut self, kind: Kind, number: u64, body: &[u8]) {
        if let Some(peer) = &self.peer {
            self.outbox.push_back((Header::new(peer.tag, kind, number), body.into()));
        }
    }

    /// Sends numbered pieces at once, each with room for a header at its front. Their buffers come
    /// back as [`Event::Completed`].
    pub fn send_pieces(&mut self, pieces: impl Iterator<Item = (u64, Buffer)>) -> Result<()> {
        let Some(peer) = &self.peer else { bail!("there is no peer to send to") };
        let mut batch = self.station.endpoint.batch();
        for (number, mut buffer) in pieces {
            let header = Header::new(peer.tag, Kind::Data, number);
            buffer[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
            batch.send(&peer.handle, buffer, PIECE).map_err(uenic::Error::from)?;
            self.in_flight += 1;
        }
        Ok(())
    }

    /// Call it while this side's own file or pipe holds things up, or that would look like death.
    pub fn keep_alive(&mut self) {
        let period = STILL_HERE_PERIOD.min(self.station.service.patience() / 4);
        if self.in_flight == 0 && self.now - self.still_here_at >= period {
            self.still_here_at = self.now;
            self.say(Kind::StillHere, 0, &[]);
        }
    }

    /// Posts a message's buffer again, at the next flush.
    pub fn recycle(&mut self, message: Message) {
        self.to_repost.push(message.buffer);
    }

    /// One turn of seeing the last messages off; returns whether that is over. The outcome is
    /// settled by now, so nothing that goes wrong here changes it.
    pub fn part(&mut self, patience: Duration) -> bool {
        let since = *self.parting_since.get_or_insert(self.now);
        let limit = PARTING_LIMIT.min(self.station.service.patience());
        self.drain(patience).unwrap_or(true) || self.now - since >= limit || interrupt::requested()
    }

    /// Tells the peer why this side gives up, if it can still hear, and returns the same error.
    pub fn abandon(&mut self, error: Error) -> Error {
        if self.peer.as_ref().is_some_and(|peer| !peer.is_lost) {
            self.call = None;
            self.say(Kind::Failed, 0, format!("{error:#}").as_bytes());
            let deadline = self.station.device.now() + ABANDON_LIMIT;
            while !self.drain(interrupt::CHECK_PERIOD).unwrap_or(true) && self.now < deadline {}
        }
        error
    }

    /// Returns whether the peer has all that was said.
    fn drain(&mut self, patience: Duration) -> Result<bool> {
        self.post()?;
        if self.in_flight > 0 {
            self.wait(patience)?;
        }
        while let Some(event) = self.next()? {
            if let Event::Message(message) = event {
                self.recycle(message);
            }
        }
        Ok(self.in_flight == 0 && self.outbox.is_empty())
    }

    fn handle_for(&self, socket: SocketAddr) -> uenic::Result<AddressHandle> {
        self.station.device.address_handle(self.station.service.at(socket))
    }

    fn lose_peer(&mut self, error: Error) -> Error {
        if let Some(peer) = &mut self.peer {
            peer.is_lost = true;
        }
        error
    }

    fn post(&mut self) -> uenic::Result<()> {
        let endpoint = &mut self.station.endpoint;
        if !self.to_repost.is_empty() {
            post_receives(endpoint, self.to_repost.drain(..), RECEIVE)?;
        }
        let Some(peer) = &self.peer else { return Ok(()) };
        if let Some(call) = &mut self.call
            && call.due_at.is_some_and(|due_at| self.now >= due_at)
            && let Some(mut buffer) = self.spare.pop()
        {
            call.due_at = None;
            Header::new(peer.tag, Kind::Hello, 0).write(&call.body, &mut buffer);
            endpoint.send(&peer.handle, buffer, HELLO)?;
            self.in_flight += 1;
        }
        while !self.outbox.is_empty()
            && let Some(mut buffer) = self.spare.pop()
            && let Some((header, body)) = self.outbox.pop_front()
        {
            header.write(&body, &mut buffer);
            endpoint.send(&peer.handle, buffer, CONTROL)?;
            self.in_flight += 1;
        }
        Ok(())
    }

    fn interpret(&mut self, completion: Completion) -> Result<Option<Event>> {
        let (id, result) = (completion.id, completion.result);
        let event = match id {
            RECEIVE => return self.on_receive(completion),
            FIRST_REFUSAL.. => {
                self.refused[(id - FIRST_REFUSAL) as usize] = None;
                self.spare.push(completion.buffer);
                return Ok(None);
            }
            HELLO | CONTROL => {
                self.spare.push(completion.buffer);
                None
            }
            _ => Some(Event::Completed(completion)),
        };
        if matches!(id, PIECE | HELLO | CONTROL) {
            self.in_flight -= 1;
        }
        let retry_limit = CALL_RETRY_LIMIT.min(self.station.service.patience() / 2);
        match (result, &mut self.call, &self.peer) {
            (Err(Failure::EndpointGone), Some(call), _)
                if self.now - self.started_at < retry_limit =>
            {
                call.due_at = Some(self.now + CALL_RETRY_PERIOD);
            }
            // The caller has dropped a handle of its own, which says nothing about the peer.
            (Err(Failure::Flushed), ..) => return Ok(None),
            (Err(failure), _, Some(peer)) => {
                return Err(send_failed(&self.station.device, peer.socket, failure));
            }
            _ if id == HELLO => self.call = None,
            _ => {}
        }
        self.heard_at = self.now;
        Ok(event)
    }

    fn on_receive(&mut self, completion: Completion) -> Result<Option<Event>> {
        let Completion { buffer, source, .. } = completion;
        let (Some(from), Some(header)) = (source.map(socket_of), Header::parse(&buffer)) else {
            self.to_repost.push(buffer);
            return Ok(None);
        };
        let message = Message { header, buffer };
        // By the tag alone: a server with several addresses may answer from any of them.
        let peer = self.peer.as_ref().filter(|peer| peer.tag == header.tag).map(|peer| peer.socket);
        match (peer, header.kind) {
            (Some(peer), Kind::Hello) => {
                bail!("{peer} is this device itself, or only echoes; name the server's address")
            }
            (Some(peer), Kind::Failed) => {
                return Err(anyhow!("{peer} gave up: {}", String::from_utf8_lossy(message.body())));
            }
            // An answer can overtake the hello's ACK.
            (Some(_), _) => self.call = None,
            (None, Kind::Hello) if self.answer(from, &message)? => {}
            (None, _) => {
                self.recycle(message);
                return Ok(None);
            }
        }
        self.heard_at = self.now;
        Ok(Some(Event::Message(message)))
    }

    /// Takes the call and returns true, or tells the caller why not. One who cannot be told now
    /// will time out.
    fn answer(&mut self, from: SocketAddr, hello: &Message) -> uenic::Result<bool> {
        let Ok(handle) = self.handle_for(from) else { return Ok(false) };
        let tag = hello.header.tag;
        let reason = if !hello.body().starts_with(self.greeting.as_bytes()) {
            format!("it runs another command or release, which speaks {:?}", self.greeting)
        } else if self.peer.is_some() {
            "it is busy with another peer".into()
        } else {
            self.peer = Some(Peer { handle, socket: from, tag, is_lost: false });
            return Ok(true);
        };
        if let Some(slot) = self.refused.iter().position(Option::is_none)
            && let Some(mut buffer) = self.spare.pop()
        {
            Header::new(tag, Kind::Failed, 0).write(reason.as_bytes(), &mut buffer);
            self.station.endpoint.send(&handle, buffer, FIRST_REFUSAL + slot as u64)?;
            self.refused[slot] = Some(handle);
        }
        Ok(false)
    }
}
