//! Calling off work that the transport has, because of what it uses or where it goes.

use uenic_firmware_iface::Status;
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::net::Ip;
use uenic_transport::wire::ses::ReturnCode;

use crate::objects::{AddressHandle, Endpoint, Region, Work};
use crate::partitions::Direction;
use crate::{Datapath, Firmware, Station};

/// Which work ends.
#[derive(Clone, Copy)]
pub(crate) enum Withdrawal {
    /// All of an endpoint's, without a word.
    Destroyed(Id<Endpoint>),
    Flushed(Id<Endpoint>),
    /// What peers do with a region.
    Region(Id<Region>),
    AddressHandle(Id<AddressHandle>),
    /// What goes to peers that are now barred. It might be retried for ever.
    Barred,
}

impl<S: Storage> Station<S> {
    /// Ends `work` if it is meant, and returns whether it was. `peer` is where a send goes.
    #[inline(never)]
    pub(crate) fn withdraw(
        &mut self,
        which: Withdrawal,
        (work, peer): (&Work, Option<&Ip>),
        datapath: &mut impl Datapath,
    ) -> bool {
        let status = match which {
            Withdrawal::Destroyed(id) if work.endpoint == id => {
                self.objects.let_go(work);
                return true;
            }
            Withdrawal::Flushed(id) if work.endpoint == id => Status::Flushed,
            Withdrawal::Region(id) if work.is_remote() && work.region == id => Status::RemoteAbort,
            Withdrawal::AddressHandle(id) if work.address_handle == Some(id) => Status::Flushed,
            // A management datagram may be of another partition than its job. Its receiver decides.
            Withdrawal::Barred if self.objects.endpoints[work.endpoint].management != 0 => {
                return false;
            }
            Withdrawal::Barred
                if work.address_handle.and(peer).is_some_and(|peer| {
                    !self.check_partition(work.endpoint, peer, Direction::Sent)
                }) =>
            {
                Status::Partitioned
            }
            _ => return false,
        };
        match work.address_handle {
            Some(_) => self.complete_any_send(work, status, datapath),
            None => self.objects.complete(work, status, datapath),
        }
        true
    }
}

impl<S: Storage> Firmware<S> {
    #[inline(never)]
    pub(crate) fn withdraw(&mut self, which: Withdrawal, datapath: &mut impl Datapath) {
        if !matches!(which, Withdrawal::Destroyed(_)) {
            // What has already succeeded is not called off.
            self.complete_sends(datapath);
        }
        let station = &mut self.station;
        let code = match which {
            Withdrawal::Region(_) => ReturnCode::BAD_MEMORY_KEY,
            _ => ReturnCode::UNDELIVERABLE,
        };
        self.sender
            .cancel(code, |work, peer| station.withdraw(which, (work, Some(peer)), datapath));
        if !matches!(which, Withdrawal::AddressHandle(_) | Withdrawal::Barred) {
            self.receiver.revoke(code, |work| station.withdraw(which, (&work, None), datapath));
        }
    }
}
