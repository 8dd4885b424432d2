//! What one tenant has: its memory, its handles, and the objects that it has made of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use uenic_firmware_iface::event::{self, EventKind};
use uenic_firmware_iface::{Doorbell, Handle};

use super::relay::Line;
use super::seat::Seat;
use crate::device::authority::Kind;
use crate::device::event_ring::RawEvent;
use crate::dma::Mapping;
use crate::policy::ClientId;
use crate::{Error, Result};

/// A PID is given out again, so it alone does not name a tenancy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TenantId {
    pub(super) pid: u16,
    pub(super) client: ClientId,
}

pub(super) struct Tenancy {
    pub(super) id: TenantId,
    pub(super) job: u32,
    pub(super) seat: Arc<Seat>,
    pub(super) line: Arc<Line>,
    /// By IOVA.
    mappings: BTreeMap<u64, Arc<Mapping>>,
    /// By kind and slot. A handle has no object until the firmware has made one.
    handles: BTreeMap<(Kind, u16), (Handle, Option<Object>)>,
    events: VecDeque<RawEvent>,
    lost_events: u32,
}

/// What an object in the firmware refers to.
#[derive(Default)]
pub(super) struct Object {
    /// It stays mapped for as long as the object exists, since a DMA fault stops the whole card.
    pub(super) _memory: Vec<Arc<Mapping>>,
    /// An address handle's IP address.
    pub(super) peer: Option<[u8; 16]>,
}

fn invalid<T>(cause: String) -> Result<T> {
    Err(Error::InvalidArgument(cause))
}

impl Tenancy {
    pub(super) fn new(id: TenantId, job: u32, seat: Arc<Seat>, line: Arc<Line>) -> Self {
        let (mappings, handles, events, lost_events) = Default::default();
        Self { id, job, seat, line, mappings, handles, events, lost_events }
    }

    pub(super) fn add_mapping(&mut self, mapping: Mapping) {
        self.mappings.insert(mapping.iova, Arc::new(mapping));
    }

    /// Refused while an object lies in it.
    pub(super) fn take_mapping(&mut self, iova: u64) -> Result<Mapping> {
        match self.mappings.remove(&iova).map(Arc::try_unwrap) {
            Some(Ok(mapping)) => Ok(mapping),
            Some(Err(in_use)) => {
                self.mappings.insert(iova, in_use);
                invalid(format!("the memory at {iova:#x} is in use"))
            }
            None => invalid(format!("this tenant has no memory at {iova:#x}")),
        }
    }

    pub(super) fn has_memory(&self) -> bool {
        !self.mappings.is_empty()
    }

    /// For a tenancy that has ended by the tenant's own doing.
    pub(super) fn discard_memory(self) {
        drop(self.handles);
        self.mappings.into_values().filter_map(Arc::into_inner).for_each(Mapping::discard);
    }

    /// The one mapping that holds all of these bytes.
    pub(super) fn memory(&self, iova: u64, len_bytes: u64) -> Result<Arc<Mapping>> {
        let holds = |mapping: &&Arc<Mapping>| {
            let end = (iova - mapping.iova).checked_add(len_bytes);
            end.is_some_and(|end| end <= mapping.len_bytes as u64)
        };
        match self.mappings.range(..=iova).next_back().map(|(_, mapping)| mapping).filter(holds) {
            Some(mapping) => Ok(Arc::clone(mapping)),
            None => invalid(format!("the {len_bytes} bytes at {iova:#x} are not this tenant's")),
        }
    }

    pub(super) fn add_handle(&mut self, kind: Kind, handle: Handle) {
        self.handles.insert((kind, handle.index()), (handle, None));
    }

    pub(super) fn remove_handle(&mut self, kind: Kind, handle: Handle) -> Result<()> {
        self.check_handle(kind, handle, false)?;
        self.handles.remove(&(kind, handle.index()));
        Ok(())
    }

    pub(super) fn handles(&self) -> impl Iterator<Item = (Kind, Handle)> {
        self.handles.iter().map(|(&(kind, _), &(handle, _))| (kind, handle))
    }

    /// Fails unless the handle is the tenant's, and has an object or has none.
    pub(super) fn check_handle(&self, kind: Kind, handle: Handle, has_object: bool) -> Result<()> {
        match self.handles.get(&(kind, handle.index())) {
            Some((own, object)) if *own == handle && object.is_some() == has_object => Ok(()),
            _ if has_object => invalid(format!("this tenant has no object {handle:?}")),
            _ => invalid(format!("this tenant has no unused handle {handle:?}")),
        }
    }

    /// Notes that the firmware has made an object under a checked handle, or destroyed it.
    pub(super) fn set_object(&mut self, kind: Kind, handle: Handle, object: Option<Object>) {
        let slot = handle.index();
        let bells: &[_] = match kind {
            Kind::Endpoint => &[Doorbell::Send(slot), Doorbell::Receive(slot)],
            Kind::CompletionQueue => &[Doorbell::Arm(slot)],
            Kind::Region | Kind::AddressHandle => &[],
        };
        bells.iter().for_each(|&bell| self.line.allow(bell, object.is_some()));
        self.handles.insert((kind, handle.index()), (handle, object));
    }

    pub(super) fn sends_to(&self, ip: [u8; 16]) -> bool {
        self.handles.values().filter_map(|(_, object)| object.as_ref()?.peer).any(|peer| peer == ip)
    }

    /// Keeps an event if it is about the tenant's endpoint or peer. One that was lost may have been.
    pub(super) fn offer(&mut self, event: RawEvent) {
        match event {
            RawEvent::Lost(count) => self.lost_events = self.lost_events.saturating_add(count),
            RawEvent::Entry(bytes) if self.is_about(&zerocopy::transmute!(bytes)) => {
                self.keep(event)
            }
            RawEvent::Entry(_) => return,
            RawEvent::Restarted(restart) => {
                self.line.note_restart(restart);
                self.keep(event);
            }
        }
        self.line.wake();
    }

    fn keep(&mut self, event: RawEvent) {
        if self.events.len() == event::DEPTH {
            self.events.pop_front();
            self.lost_events = self.lost_events.saturating_add(1);
        }
        self.events.push_back(event);
    }

    fn is_about(&self, event: &event::Event) -> bool {
        match EventKind::from_code(event.kind) {
            Some(EventKind::PeerUnresponsive) => self.sends_to(event.ip),
            _ => self.check_handle(Kind::Endpoint, event.endpoint, true).is_ok(),
        }
    }

    pub(super) fn take_events(&mut self) -> Vec<RawEvent> {
        let lost = Some(std::mem::take(&mut self.lost_events)).filter(|&count| count > 0);
        lost.map(RawEvent::Lost).into_iter().chain(self.events.drain(..)).collect()
    }
}
