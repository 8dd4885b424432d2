//! The table behind an address vector. An `fi_addr_t` is an index into it, for both types.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use uenic::{Address, AddressHandle, Device};
use uenic_libfabric_sys::FI_ADDR_NOTAVAIL;

use crate::error::{Errno, Result};

struct Peer {
    address: Address,
    /// Made at the first send, since a card holds few. Operations under way hold clones.
    handle: Option<Arc<AddressHandle>>,
}

/// An address without its key, which not every arrival carries.
type Place = (IpAddr, u16, u16, u16);

fn place(address: &Address) -> Place {
    (address.ip, address.port, address.pid, address.index)
}

#[derive(Default)]
pub(crate) struct Peers {
    table: Vec<Option<Peer>>,
    free: BTreeSet<usize>,
    by_place: BTreeSet<(Place, usize)>,
}

impl Peers {
    /// Takes the lowest free index.
    pub(crate) fn insert(&mut self, address: Address) -> u64 {
        let index = self.free.pop_first().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() - 1
        });
        self.table[index] = Some(Peer { address, handle: None });
        self.by_place.insert((place(&address), index));
        index as u64
    }

    pub(crate) fn remove(&mut self, peer: u64) -> Result<()> {
        let (address, index) = (self.address(peer)?, peer as usize);
        self.table[index] = None;
        self.by_place.remove(&(place(&address), index));
        self.free.insert(index);
        Ok(())
    }

    #[inline]
    fn peer(&mut self, peer: u64) -> Result<&mut Peer> {
        let found = self.table.get_mut(peer as usize).and_then(Option::as_mut);
        found.ok_or_else(|| Errno::INVALID.because(format!("{peer} is not in the address vector")))
    }

    #[inline]
    pub(crate) fn address(&mut self, peer: u64) -> Result<Address> {
        Ok(self.peer(peer)?.address)
    }

    /// `None` if the device's table of handles is full.
    #[inline]
    pub(crate) fn handle(
        &mut self,
        peer: u64,
        device: &Device,
    ) -> Result<Option<Arc<AddressHandle>>> {
        let peer = self.peer(peer)?;
        if peer.handle.is_none() {
            peer.handle = new_handle(device, peer.address)?.map(Arc::new);
        }
        Ok(peer.handle.clone())
    }

    /// Gives the device back the handles that nothing uses just now.
    pub(crate) fn release_idle_handles(&mut self) {
        for peer in self.table.iter_mut().flatten() {
            peer.handle.take_if(|handle| Arc::strong_count(handle) == 1);
        }
    }

    /// Who sent from `source`. Of several in one place, that is the one with its key.
    pub(crate) fn find(&self, source: &Address) -> u64 {
        let there = self.by_place.range((place(source), 0)..=(place(source), usize::MAX));
        let has_other_key = |index: &usize| {
            self.table[*index].as_ref().is_none_or(|it| it.address.key != source.key)
        };
        let found = there.map(|&(_, index)| index).min_by_key(has_other_key);
        found.map_or(FI_ADDR_NOTAVAIL, |index| index as u64)
    }
}

/// `None` if the device's table is full.
pub(crate) fn new_handle(device: &Device, address: Address) -> Result<Option<AddressHandle>> {
    match device.address_handle(address) {
        Err(uenic::Error::Full { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(index: u16, key: u32) -> Address {
        format!("127.0.0.1:16384/0/{index}/{key}").parse().unwrap()
    }

    #[test]
    fn a_source_is_found_by_its_key_and_else_by_its_place() {
        let mut peers = Peers::default();
        assert_eq!([at(1, 5), at(2, 5), at(2, 6)].map(|peer| peers.insert(peer)), [0, 1, 2]);
        assert_eq!([at(2, 6), at(2, 0), at(3, 5)].map(|it| peers.find(&it)), [2, 1, u64::MAX]);
        peers.remove(1).unwrap();
        assert_eq!(peers.find(&at(2, 0)), 2);
    }

    #[test]
    fn more_peers_than_the_device_has_handles_take_turns() {
        let device = Device::open("udp:127.0.0.1:0").unwrap();
        let (mut peers, limit) = (Peers::default(), device.info().max_address_handles as u32);
        let all: Vec<u64> = (0..=limit).map(|key| peers.insert(at(1, key))).collect();
        let in_use = peers.handle(0, &device).unwrap().unwrap();
        let refused = all.iter().find(|&&peer| peers.handle(peer, &device).unwrap().is_none());
        let refused = *refused.unwrap();
        peers.release_idle_handles();
        assert!(peers.handle(refused, &device).unwrap().is_some());
        assert!(Arc::ptr_eq(&peers.handle(0, &device).unwrap().unwrap(), &in_use));
    }
}
