//! Posting sends, writes, reads, atomics and probes.

use uenic::{AtomicOp, Buffer, Failure, Payload, RemoteKey, Request, Transport};

use super::{Run, note};
use crate::Kind;
use crate::check::{EndpointId, Span, WindowRecord, Work};
use crate::content::{self, ID_BYTES};
use crate::plan::LONGEST_BYTES;
use crate::violation::Checked;

const LONGEST_INLINE: usize = 200;
pub(super) const TAGS: usize = 4;

impl Run {
    /// To a random peer, by the address handle that the host has for it, be that stale or not.
    pub(super) fn post_somewhere(&mut self, kind: Kind, host: usize, slot: usize) -> Checked {
        let hosts = self.hosts.len();
        let peer = if self.dice.percent(4) {
            host
        } else {
            (host + 1 + self.dice.below(hosts - 1)) % hosts
        };
        // Direct endpoints of Ultra Ethernet receive each other's modes.
        let other = self.any_slot();
        let mixes = |slot: usize| {
            let service = self.plan.services[slot];
            !service.is_matching && service.transport != Transport::Srd
        };
        let its_slot =
            if mixes(slot) && mixes(other) && self.dice.percent(20) { other } else { slot };
        let looks_up = self.dice.percent(50);
        self.post_to(kind, (host, slot), (peer, its_slot), looks_up)
    }

    /// Some operations from and to `host`, so that a fault there finds work in flight.
    pub(super) fn stir(&mut self, host: usize) -> Checked {
        for _ in 0..1 + self.dice.below(5) {
            let (peer, slot) = (self.any_host(), self.any_slot());
            let kind =
                self.dice.pick(&[Kind::Send, Kind::Send, Kind::Write, Kind::Read, Kind::Atomic]);
            let (from, to) = if self.dice.percent(50) { (host, peer) } else { (peer, host) };
            self.post_to(kind, (from, slot), (to, slot), true)?;
        }
        Ok(())
    }

    pub(super) fn post_to(
        &mut self,
        kind: Kind,
        (host, slot): (usize, usize),
        place: (usize, usize),
        looks_up: bool,
    ) -> Checked {
        if self.slot(host, slot).is_none() {
            return Ok(());
        }
        let Some(to) = self.route(host, place, looks_up)? else { return Ok(()) };
        match self.draw_work(kind, slot, to) {
            Some(work) => self.post(host, slot, place, work),
            None => Ok(()),
        }
    }

    /// Which endpoint the host's handle for a place leads to.
    fn route(
        &mut self,
        host: usize,
        place: (usize, usize),
        looks_up: bool,
    ) -> Checked<Option<EndpointId>> {
        let known = self.process(host).routes.get(&place).map(|route| route.0);
        let latest = self.ledger.endpoints.iter().rposition(|it| (it.host, it.slot) == place);
        let Some(latest) = latest.filter(|_| known.is_none() || looks_up && known != latest) else {
            return Ok(known);
        };
        self.drop_route(host, place);
        let address = self.ledger.endpoints[latest].address;
        let made = self.process(host).device.address_handle(address);
        let Some(handle) = self.tolerate(host, "making an address handle", made)? else {
            return Ok(None);
        };
        self.process(host).routes.insert(place, (latest, handle));
        Ok(Some(latest))
    }

    fn draw_len(&mut self, most: usize) -> usize {
        let (mtu, dice) = (self.plan.payload_mtu, &mut self.dice);
        let len = match dice.below(10) {
            0 => dice.below(20),
            1 => (mtu * (1 + dice.below(3)) + dice.below(3)) - 1,
            2..=5 => dice.spread(1, mtu),
            _ => dice.spread(mtu, LONGEST_BYTES),
        };
        if len <= most { len } else { len % (most + 1) }
    }

    /// `None` if the service lacks it, or the peer's window is used up.
    fn draw_work(&mut self, kind: Kind, slot: usize, to: EndpointId) -> Option<Work> {
        let service = self.plan.services[slot];
        let (is_srd, is_uud) =
            (service.transport == Transport::Srd, service.transport == Transport::Uud);
        if kind == Kind::Send {
            let len =
                self.draw_len(if is_srd || is_uud { self.plan.payload_mtu } else { LONGEST_BYTES });
            let tag = (service.is_matching && self.dice.percent(80))
                .then(|| self.dice.below(TAGS) as u64);
            return Some(Work::Send {
                to,
                len,
                tag,
                has_data: len < ID_BYTES || self.dice.percent(30),
            });
        }
        let peer = self.ledger.endpoints[to].host;
        let window =
            self.ledger.windows.iter().rposition(|it| it.host == peer).filter(|_| !is_uud)?;
        let len = self.draw_len(LONGEST_BYTES);
        let (record, dice) = (&mut self.ledger.windows[window], &mut self.dice);
        Some(match kind {
            Kind::Write => {
                let is_chain = len > 1 && dice.percent(12);
                Work::Write { to, span: record.take(len, 1)?, has_data: dice.percent(30), is_chain }
            }
            Kind::Read => Work::Read {
                to,
                span: Span { window, offset: dice.below(LONGEST_BYTES - len + 1), len },
            },
            Kind::Refusal if is_srd => {
                Work::Refused { to, window, expected: Failure::RemoteAccess }
            }
            Kind::Refusal => Work::Refused {
                to,
                window,
                expected: dice.pick(&[Failure::BadKey, Failure::OutOfBounds]),
            },
            _ if is_srd => return None,
            Kind::Atomic if dice.percent(20) => Work::Swap { to, span: record.take_word()? },
            Kind::Atomic => {
                let (span, digit) = record.take_digit()?;
                Work::Add { to, span, digit, fetches: dice.percent(70) }
            }
            _ => Work::Probe { to },
        })
    }

    /// The bytes that the work sends, or room for those that it reads; and their buffer, unless they
    /// go inline.
    fn load(&mut self, host: usize, work: Work) -> Checked<(Vec<u8>, Option<Buffer>)> {
        let id = self.ledger.next_id();
        let (bytes, is_chain, may_be_inline) = match work {
            Work::Send { len, .. } => (content::message(id, len), self.dice.percent(6), true),
            Work::Write { span, is_chain, .. } => {
                (content::bytes_of(id, span.len).to_vec(), is_chain, !is_chain)
            }
            Work::Read { span, .. } => (vec![0; span.len], self.dice.percent(12), false),
            Work::Refused { .. } => (vec![0; self.draw_len(LONGEST_BYTES).max(2)], false, false),
            _ => return Ok((Vec::new(), None)),
        };
        if may_be_inline && bytes.len() <= LONGEST_INLINE && self.dice.percent(30) {
            return Ok((bytes, None));
        }
        let first_len = if is_chain && bytes.len() > 1 {
            1 + self.dice.below(bytes.len() - 1)
        } else {
            bytes.len()
        };
        let pool = &mut self.process(host).pool;
        let buffer = pool.fill(&bytes, first_len)?;
        pool.note_post(id, &buffer);
        Ok((bytes, Some(buffer)))
    }

    fn post(&mut self, host: usize, slot: usize, place: (usize, usize), work: Work) -> Checked {
        let (id, (bytes, buffer)) = (self.ledger.next_id(), self.load(host, work)?);
        let key = work.window().map_or(RemoteKey(0), |window| self.ledger.windows[window].key);
        let process = self.hosts[host].as_mut().expect("it has an endpoint");
        let (to, own) =
            (&process.routes[&place].1, process.slots[slot].as_mut().expect("it is there"));
        let payload =
            |buffer: Option<Buffer>| buffer.map_or(Payload::Inline(&bytes), Payload::Buffer);
        let (operand, heads) = (
            match work {
                Work::Add { digit, .. } => WindowRecord::one_in(digit),
                _ => id as u64 + 1,
            },
            self.dice.percent(50),
        );
        let mut request = match (work, buffer) {
            (Work::Send { tag: None, has_data: false, .. }, Some(buffer)) if heads => {
                let posted = own.endpoint.send(to, buffer, id as u64);
                return self.record_post(host, slot, work, posted);
            }
            (Work::Send { .. }, buffer) => Request::send(to, payload(buffer)),
            (Work::Write { span, .. }, buffer) => {
                Request::write(to, payload(buffer), key, span.offset as u64)
            }
            (Work::Read { span, .. }, Some(buffer)) => {
                Request::read(to, buffer, key, span.offset as u64)
            }
            (Work::Refused { expected, .. }, Some(buffer)) => {
                let (key, offset) = match expected {
                    Failure::OutOfBounds => (key, WindowRecord::BYTES as u64 - 1),
                    _ => (RemoteKey(key.0 ^ 1), 0),
                };
                if heads {
                    Request::write(to, buffer, key, offset)
                } else {
                    Request::read(to, buffer, key, offset)
                }
            }
            (Work::Add { span, fetches: false, .. }, _) => {
                Request::atomic(to, AtomicOp::Sum, &operand, key, span.offset as u64)
            }
            (Work::Add { span, .. }, _) => {
                Request::fetch_atomic(to, AtomicOp::Sum, &operand, key, span.offset as u64)
            }
            (Work::Swap { span, .. }, _) => Request::compare_atomic(
                to,
                AtomicOp::SwapIfEqual,
                &0u64,
                &operand,
                key,
                span.offset as u64,
            ),
            _ => Request::probe(to),
        };
        if let Work::Send { tag: Some(tag), .. } = work {
            request = request.tag(tag);
        }
        if let Work::Send { has_data: true, .. } | Work::Write { has_data: true, .. } = work {
            request = request.data(id as u64);
        }
        if self.dice.percent(10) {
            request = request.unhurried();
        }
        let posted = own.endpoint.post(request, id as u64);
        self.record_post(host, slot, work, posted)
    }

    pub(super) fn record_post(
        &mut self,
        host: usize,
        slot: usize,
        work: Work,
        posted: Result<(), uenic::PostError>,
    ) -> Checked {
        let id = self.ledger.next_id();
        if let Err(refusal) = posted {
            self.process(host).pool.take_back(id, refusal.buffer, false)?;
            return self.tolerate::<()>(host, "posting", Err(refusal.error)).map(drop);
        }
        let endpoint = self.slot(host, slot).expect("it took the post").id;
        self.ledger.set_time(self.fabric.now());
        self.ledger.post(endpoint, work);
        note!(self, "posts {}", self.ledger.ops[id]);
        Ok(())
    }
}
