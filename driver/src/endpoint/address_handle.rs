//! The device's handle for sending to an address.

use std::fmt;
use std::sync::Arc;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{CreateAddressHandle, DestroyAddressHandle};

use super::address::ip_to_octets;
use crate::device::shared::{Kind, Shared};
use crate::{Address, Result};

/// An [`Address`] that the device is ready to send to, from any of its endpoints.
///
/// Keep it until its sends have completed: dropping it ends them as
/// [`Flushed`](crate::Failure::Flushed).
pub struct AddressHandle {
    pub(crate) device: Arc<Shared>,
    pub(crate) handle: Handle,
    address: Address,
}

impl AddressHandle {
    pub(crate) fn new(
        device: &Arc<Shared>,
        job: u32,
        own_port: u16,
        address: Address,
        has_spoken: bool,
    ) -> Result<Self> {
        device.create(Kind::AddressHandle, |handle| {
            address.check_reachable_from(own_port)?;
            device.run(&CreateAddressHandle {
                handle,
                job: job.into(),
                ip: ip_to_octets(address.ip),
                key: address.key.into(),
                port: address.port.into(),
                pid: address.pid.into(),
                index: address.index.into(),
                is_absolute: u16::from(address.is_absolute).into(),
                process: 0.into(),
                has_spoken: u16::from(has_spoken).into(),
            })?;
            Ok(Self { device: Arc::clone(device), handle, address })
        })
    }

    /// Where it leads.
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        self.device.destroy(
            Kind::AddressHandle,
            self.handle,
            &DestroyAddressHandle { handle: self.handle },
        );
    }
}

impl fmt::Debug for AddressHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressHandle({})", self.address)
    }
}
