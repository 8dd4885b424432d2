//! The making and the end of what endpoints use: completion queues, regions and address handles.

use uenic_firmware_iface::admin::{self, AdminStatus, Rights};
use uenic_firmware_iface::queue::CompletionEntry;
use uenic_firmware_iface::{Doorbell, Handle, Slot};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::envelope::HostAddress;

use crate::admin::{Outcome, check_queue, checked_mailbox, require, unless_busy};
use crate::completion::CompletionQueue;
use crate::objects::{ABSOLUTE, AddressHandle, Region};
use crate::withdrawal::Withdrawal;
use crate::{Datapath, Firmware};

impl<S: Storage> Firmware<S> {
    pub(crate) fn create_completion_queue(
        &mut self,
        command: &admin::CreateCompletionQueue,
    ) -> Outcome {
        check_queue::<CompletionEntry>(command.address.get(), command.depth_log2)?;
        let owner = self.station.jobs.owner(command.job, command.process)?;
        let queue = CompletionQueue::new(command, owner.of_queues());
        self.station.objects.completion_queues.insert(command.handle, queue).map(drop)
    }

    pub(crate) fn destroy_completion_queue(&mut self, handle: Handle) -> Outcome {
        let queues = &mut self.station.objects.completion_queues;
        let id = queues.find(handle).ok_or(AdminStatus::IllegalParameter)?;
        unless_busy(queues[id].endpoints > 0)?;
        self.remove_completion_queue(id);
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn remove_completion_queue(&mut self, id: Id<CompletionQueue>) {
        self.station.objects.completion_queues.remove(id);
        self.forget_fetches(Doorbell::Arm(id.index() as Slot));
    }

    pub(crate) fn register_region(&mut self, command: &admin::RegisterRegion) -> Outcome {
        let owner = self.station.jobs.owner(command.job, command.process)?;
        let (address, len_bytes) = (command.address.get(), command.len_bytes.get());
        require(address.checked_add(len_bytes).is_some())?;
        let (key, rights) = (command.key.get(), Rights(command.rights));
        let region = Region { owner, address, len_bytes, users: 0, changes: 0, key, rights };
        self.station.objects.add_region(command.handle, region)
    }

    pub(crate) fn deregister_region(
        &mut self,
        handle: Handle,
        datapath: &mut impl Datapath,
    ) -> Outcome {
        let regions = &mut self.station.objects.regions;
        let id = regions.find(handle).ok_or(AdminStatus::IllegalParameter)?;
        unless_busy(regions[id].users > 0)?;
        if regions[id].rights.0 != 0 {
            self.withdraw(Withdrawal::Region(id), datapath);
        }
        self.station.objects.remove_region(id);
        Ok(())
    }

    pub(crate) fn create_address_handle<D: Datapath>(
        &mut self,
        command: &admin::CreateAddressHandle,
        datapath: &D,
    ) -> Outcome {
        let mut owner = self.station.jobs.owner(command.job, command.process)?;
        owner.0 |= if command.is_absolute == 0 { 0 } else { ABSOLUTE };
        let mut address = HostAddress::from_octets(command.ip, command.port.get());
        address.domain = datapath.domain_of(command.job.get()).into();
        if address.domain != 0 && command.is_absolute != 0 {
            return Err(AdminStatus::Keyed);
        }
        require(self.station.link.can_reach::<D>(address))?;
        let mailbox = checked_mailbox(command.pid.get(), command.index.get(), command.key)?;
        self.station.objects.address_handles.check_free(command.handle)?;
        let peer = self
            .sender
            .hold_peer(address, self.station.link.known_mac(address.ip))
            .ok_or(AdminStatus::NoResources)?;
        if command.has_spoken != 0 {
            self.sender.vouch_for(peer);
        }
        let handles = &mut self.station.objects.address_handles;
        handles.insert(command.handle, AddressHandle { owner, peer, mailbox }).map(drop)
    }

    pub(crate) fn destroy_address_handle(
        &mut self,
        handle: Handle,
        datapath: &mut impl Datapath,
    ) -> Outcome {
        let handles = &mut self.station.objects.address_handles;
        let id = handles.find(handle).ok_or(AdminStatus::IllegalParameter)?;
        self.withdraw(Withdrawal::AddressHandle(id), datapath);
        self.remove_address_handle(id);
        Ok(())
    }

    /// For one that nothing uses.
    #[inline(never)]
    pub(crate) fn remove_address_handle(&mut self, id: Id<AddressHandle>) {
        self.sender.release_peer(self.station.objects.address_handles[id].peer);
        self.station.objects.address_handles.remove(id);
    }
}
