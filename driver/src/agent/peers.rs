//! Answering peers that the application may hold no address handle for.

use std::collections::VecDeque;
use std::sync::Arc;

use uenic_firmware_iface::queue::Operation;

use super::Agent;
use super::steps::{Step, Work};
use crate::pending::Pending;
use crate::shared::{Kind, Shared};
use crate::{Address, AddressHandle, Error, Result};

pub(super) const MOST_NOTES: usize = 16;

/// What one matching endpoint tells another. It travels as a restart that asks for no bytes, at an
/// offset that says which note it is. If it is lost, a timer does its work later.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Note {
    /// Stop waiting for earlier messages. It holds the token and the word that start the epoch.
    NewEpoch = u32::MAX,
    /// The message that you asked for will not come. It holds the restart's two tokens.
    NoSuchSend = u32::MAX - 1,
}

impl Note {
    pub(super) fn of_restart(offset: u32, len: usize) -> Option<Self> {
        [Self::NewEpoch, Self::NoSuchSend]
            .into_iter()
            .find(|&note| note as u32 == offset && len == 0)
    }
}

/// The address handles that were last used. One that is in use stays, since dropping it would flush
/// its sends.
pub(super) struct Peers {
    device: Arc<Shared>,
    job: u32,
    /// Its PID and index are known once the agent has started.
    pub(super) own: Address,
    /// The latest first.
    handles: VecDeque<Arc<AddressHandle>>,
    capacity: usize,
    notes: usize,
}

impl Peers {
    pub(super) fn new(device: &Arc<Shared>, job: u32, own: Address) -> Self {
        let capacity = (device.limit(Kind::AddressHandle) / 16).clamp(1, 256);
        let handles = VecDeque::new();
        Self { device: Arc::clone(device), job, own, handles, capacity, notes: 0 }
    }

    pub(super) fn handle_for(&mut self, address: Address) -> Result<Arc<AddressHandle>> {
        let known = self.handles.iter().position(|handle| handle.address() == address);
        let handle = match known.and_then(|index| self.handles.remove(index)) {
            Some(handle) => handle,
            None => Arc::new(self.make(address)?),
        };
        self.handles.push_front(Arc::clone(&handle));
        Ok(handle)
    }

    /// For the endpoint on `peer`'s host that has our own PID and index.
    pub(super) fn handle_for_twin(&mut self, peer: Address) -> Result<Arc<AddressHandle>> {
        self.handle_for(Address { pid: self.own.pid, index: self.own.index, ..peer })
    }

    fn make(&mut self, address: Address) -> Result<AddressHandle> {
        while self.handles.len() >= self.capacity && self.evict() {}
        loop {
            match AddressHandle::new(&self.device, self.job, self.own.port, address) {
                Err(Error::Full { .. }) if self.evict() => {}
                outcome => return outcome,
            }
        }
    }

    fn evict(&mut self) -> bool {
        let idle = self.handles.iter().rposition(|handle| Arc::strong_count(handle) == 1);
        idle.and_then(|index| self.handles.remove(index)).is_some()
    }

    pub(super) fn has_notes(&self) -> bool {
        self.notes > 0
    }

    pub(super) fn end_note(&mut self, _handle: Arc<AddressHandle>) {
        self.notes -= 1;
    }
}

impl Agent {
    pub(super) fn send_note(&mut self, pending: &mut Pending, to: Address, note: Note, body: u64) {
        if self.peers.notes < MOST_NOTES
            && !self.is_closing
            && let Ok(handle) = self.peers.handle_for(to)
        {
            self.peers.notes += 1;
            let work = Work::new(Operation::Restart, handle.handle).at(body, (note as u32).into());
            self.steps.post(pending, Step::Note(handle), work);
        }
    }
}
