//! A process: its start, its objects and its end.

use std::collections::BTreeMap;
use std::time::Duration;

use uenic::{
    Access, Address, AddressHandle, CompletionQueue, Device, Endpoint, EndpointConfig, Error,
    JobKeys, Matching, Offload, Options, Region, Table, Transport,
};

use super::{Run, note};
use crate::check::{EndpointId, EndpointRecord, WindowId, WindowRecord};
use crate::figures::Count;
use crate::plan::{MANY_CONTEXTS, UNREACHABLE_AFTER, UNRESPONSIVE_AFTER};
use crate::pool::Pool;
use crate::violation::{Checked, broken, require};

const QUEUE_DEPTH: usize = 256;
const RECEIVE_DEPTH: usize = 16;
const KEY_BYTE: u8 = 0xC3;
const FIRST_INDEX: u16 = 15;
/// Added to an endpoint's id, for the notices of writes.
pub(super) const NOTICES: u64 = 1 << 32;

pub(super) struct Host {
    pub(super) device: Device,
    pub(super) queues: Vec<CompletionQueue>,
    pub(super) slots: Vec<Option<Slot>>,
    /// By the host and the slot that they lead to. One may lead to an endpoint that has gone.
    pub(super) routes: BTreeMap<(usize, usize), (EndpointId, AddressHandle)>,
    /// One for each host, without which SRD refuses its writes and reads.
    anchors: Vec<AddressHandle>,
    pub(super) window: Option<WindowId>,
    pub(super) pool: Pool,
    /// What fills the tables.
    pub(super) hoard: (Vec<Region>, Vec<AddressHandle>),
    /// As they were when it had no object yet.
    had_offload: bool,
    first_mappings: usize,
}

impl Host {
    pub(super) fn is_hoarding(&self) -> bool {
        !(self.hoard.0.is_empty() && self.hoard.1.is_empty())
    }
}

pub(super) struct Slot {
    pub(super) id: EndpointId,
    pub(super) endpoint: Endpoint,
    pub(super) is_drained: bool,
}

impl Run {
    pub(super) fn slot(&mut self, host: usize, slot: usize) -> Option<&mut Slot> {
        self.hosts[host].as_mut()?.slots[slot].as_mut()
    }

    pub(super) fn start_process(&mut self, host: usize) -> Checked {
        let machine = self.plan.machines[host];
        note!(self, "host {host} starts: {machine:?}");
        let opened = self.open(host);
        self.hosts[host] = self.tolerate(host, "opening the device", opened)?;
        self.furnish(host)
    }

    fn open(&mut self, host: usize) -> uenic::Result<Host> {
        let options = Options::default()
            .job(1)
            .offload(if self.plan.machines[host].offload { Offload::Auto } else { Offload::Off })
            .endpoints(8)
            .contexts(self.plan.few_contexts.unwrap_or(MANY_CONTEXTS).into())
            .payload_mtu(self.plan.payload_mtu)
            .unreachable_after(UNREACHABLE_AFTER)
            .unresponsive_after(UNRESPONSIVE_AFTER);
        let device = self.fabric.open_with(host, &options)?;
        if self.plan.is_keyed {
            device.set_keys(&JobKeys::parse([KEY_BYTE; 32])?)?;
        }
        let (had_offload, first_mappings) = (device.info().offload, self.fabric.mappings(host));
        let anchor = |peer| device.address_handle(Address::new(self.fabric.ip(peer)));
        let queues = (0..self.dice.pick(&[1, 1, 2])).map(|_| device.completion_queue(QUEUE_DEPTH));
        Ok(Host {
            queues: queues.collect::<Result<_, _>>()?,
            slots: self.plan.services.iter().map(|_| None).collect(),
            routes: BTreeMap::new(),
            anchors: (0..self.hosts.len()).map(anchor).collect::<Result<_, _>>()?,
            window: None,
            pool: Pool::new(&device, &self.watch)?,
            hoard: Default::default(),
            had_offload,
            first_mappings,
            device,
        })
    }

    /// Makes the window and the endpoints that it lacks.
    pub(super) fn furnish(&mut self, host: usize) -> Checked {
        self.make_window(host)?;
        (0..self.plan.services.len()).try_for_each(|slot| self.make_endpoint(host, slot))
    }

    pub(super) fn make_endpoint(&mut self, host: usize, slot: usize) -> Checked {
        let Some(process) = self.hosts[host].as_ref().filter(|it| it.slots[slot].is_none()) else {
            return Ok(());
        };
        let (service, id, dice) =
            (self.plan.services[slot], self.ledger.endpoints.len(), &mut self.dice);
        let mut config = EndpointConfig::new(service.transport)
            .at(0, FIRST_INDEX + slot as u16)
            .depth(dice.pick(&[8, 32, 64]), RECEIVE_DEPTH)
            .notice_id(NOTICES + id as u64);
        let is_impatient = !service.is_matching && !self.plan.is_gentle && dice.percent(10);
        let is_cramped = service.is_matching && dice.percent(15);
        if is_impatient {
            config = config.not_ready_retries(dice.below(7) as u8);
        }
        if service.transport == Transport::Srd && dice.percent(50) {
            config = config.unsolicited_writes();
        }
        if service.is_matching {
            let matching = Matching::default()
                .eager_limit(dice.pick(&[256, 4096, 4096, 12_000]))
                .overflow_buffers(dice.pick(&[2, 8, 32]));
            config = config.matching(if is_cramped {
                matching.unexpected_limit(8 << 10)
            } else {
                matching
            });
        }
        let made = process.device.endpoint(&process.queues[slot % process.queues.len()], &config);
        let Some(endpoint) = self.tolerate(host, "making an endpoint", made)? else {
            return Ok(());
        };
        note!(self, "host {host} makes endpoint {id}, {} at {}", service.kind, endpoint.address());
        let record = EndpointRecord::new((host, slot), service, endpoint.address());
        self.ledger.endpoints.push(EndpointRecord { is_impatient, is_cramped, ..record });
        self.process(host).slots[slot] = Some(Slot { id, endpoint, is_drained: false });
        if self.plan.reposts { self.top_up(host, slot) } else { Ok(()) }
    }

    pub(super) fn drop_endpoint(&mut self, host: usize, slot: usize) -> Checked {
        let Some(Slot { id, endpoint, .. }) =
            self.hosts[host].as_mut().and_then(|it| it.slots[slot].take())
        else {
            return Ok(());
        };
        note!(self, "host {host} drops endpoint {id}");
        self.ledger.may_flush(id, |_| true);
        self.ledger.endpoints[id].dropped = Some(self.ledger.tick());
        drop(endpoint);
        // Its peers find out by a timer that its long messages will not come.
        self.disturb(Duration::ZERO);
        self.collect(host, None)?;
        self.ledger.check_all_ended(id)
    }

    pub(super) fn make_window(&mut self, host: usize) -> Checked {
        let Some(process) = self.hosts[host].as_ref().filter(|it| it.window.is_none()) else {
            return Ok(());
        };
        let access = Access::new().read().write().atomic().idempotent();
        let made = process.device.window(WindowRecord::BYTES, access);
        let Some(window) = self.tolerate(host, "making a window", made)? else { return Ok(()) };
        let id = self.windows.0.len();
        note!(self, "host {host} makes window {id}");
        window.write(0, WindowRecord::source(id)).expect("it is inside");
        self.ledger.windows.push(WindowRecord::new(id, host, window.key()));
        self.windows.0.push(Some(window));
        self.process(host).window = Some(id);
        Ok(())
    }

    pub(super) fn drop_window(&mut self, host: usize) -> Checked {
        let Some(id) = self.hosts[host].as_mut().and_then(|it| it.window.take()) else {
            return Ok(());
        };
        note!(self, "host {host} drops window {id}");
        self.ledger.audit_window(id, &self.windows)?;
        self.ledger.windows[id].dropped = Some(self.ledger.tick());
        self.windows.0[id] = None;
        Ok(())
    }

    /// Drops every object, and checks that the device holds nothing more before it goes too.
    /// `is_idle` if all its contexts have closed, so that it can need no peer.
    pub(super) fn end_process(&mut self, host: usize, is_idle: bool) -> Checked {
        (0..self.plan.services.len()).try_for_each(|slot| self.drop_endpoint(host, slot))?;
        self.drop_window(host)?;
        let Some(process) = self.hosts[host].take() else { return Ok(()) };
        note!(self, "host {host} ends");
        let Host { device, queues, routes, anchors, pool, hoard, .. } = process;
        drop((queues, routes, anchors, hoard));
        pool.close()?;
        let usage = device.manager().usage();
        if let Some(usage) = self.tolerate(host, "asking what is in use", usage)? {
            let objects =
                [usage.endpoints, usage.completion_queues, usage.regions, usage.address_handles];
            require!(objects == [0; 4], NoLeak, "host {host} has dropped all, but has {usage:?}");
        }
        if is_idle {
            let peers = device.manager().neighbours();
            let peers = self.tolerate(host, "listing peers", peers)?.unwrap_or_default();
            require!(peers.is_empty(), NoLeak, "card {host} has no use for {peers:?}");
        }
        let (mappings, has_offload) = (self.fabric.mappings(host), device.info().offload);
        require!(
            mappings <= process.first_mappings || has_offload != process.had_offload,
            NoLeak,
            "card {host} had {} mappings, and has {mappings} after all was dropped",
            process.first_mappings
        );
        self.figures.count(Count::MovesToHost, (has_offload != process.had_offload).into());
        self.figures.count(Count::Recoveries, device.host_counters().recoveries);
        drop(device);
        require!(self.fabric.mappings(host) == 0, NoLeak, "card {host} outlives its last object");
        self.observe()
    }

    pub(super) fn process(&mut self, host: usize) -> &mut Host {
        self.hosts[host].as_mut().expect("its process runs")
    }

    /// A call may fail only for a cause, and then gives `None`.
    pub(super) fn tolerate<T>(
        &mut self,
        host: usize,
        doing: &str,
        result: uenic::Result<T>,
    ) -> Checked<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        if !self.weather.cards[host].has_failed {
            note!(self, "host {host} fails at {doing}: {error}");
        }
        self.observe()?;
        let is_hoarding = self.hosts[host].as_ref().is_some_and(Host::is_hoarding);
        match error {
            Error::Full { table: Table::SendQueue | Table::ReceiveQueue, .. } => {}
            Error::Full { table: Table::Regions | Table::AddressHandles, .. }
                if is_hoarding || self.plan.few_contexts.is_some() => {}
            Error::DeviceFailed(_) if self.weather.cards[host].may_fail_for_good() => {
                self.weather.cards[host].has_failed = true;
            }
            error => broken!(Cause, "host {host} failed at {doing}: {error}"),
        }
        Ok(None)
    }
}
