//! `fi_domain`: an open device.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use uenic::{Address, Device};
use uenic_libfabric_sys::*;

use crate::boundary::{absent, entries, input, output, text};
use crate::error::{Errno, Result};
use crate::event_queue::EventQueue;
use crate::fabric::Fabric;
use crate::format::Format;
use crate::info::offer::Hints;
use crate::naming::Name;
use crate::object::{Class, Common, body, publish};
use crate::progress::{AutoProgress, Engine};
use crate::sites::Site;
use crate::{address_vector, auth_key, completion_queue, counter, endpoint, memory_region, sets};

/// Each child holds a clone.
#[derive(Clone)]
pub(crate) struct Domain(Arc<Parts>);

pub(crate) struct Parts {
    _auto_progress: Option<AutoProgress>,
    pub(crate) engine: Arc<Engine>,
    /// Endpoints and memory regions hold clones.
    device: Mutex<Arc<Device>>,
    site: Site,
    pub(crate) format: Format,
    pub(crate) fabric: Fabric,
    /// Its event queue, and the flags that it was bound with.
    pub(crate) events: Mutex<Option<(EventQueue, u64)>>,
}

impl std::ops::Deref for Domain {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Domain {
    pub(crate) fn device(&self) -> Arc<Device> {
        Arc::clone(&self.device.lock())
    }

    /// The device for an endpoint of this name. While nothing uses the fallback, it can move to the
    /// ports that the name needs.
    pub(crate) fn device_for(&self, name: Option<Name>) -> Result<Arc<Device>> {
        let mut device = self.device.lock();
        let port = name.map_or(0, |name| self.address_of(name).port);
        let can_move = self.site.port() == 0 && Arc::strong_count(&device) == 1;
        if can_move && port != 0 && port != device.port()?.udp_port {
            *device = self.site.open(name, Some(device.info().job))?;
            let mut state = self.engine.lock();
            state.bindable.vectors.iter_mut().for_each(|(_, peers)| peers.release_idle_handles());
        }
        Ok(Arc::clone(&device))
    }

    pub(crate) fn address_of(&self, name: Name) -> Address {
        name.address(self.site.port())
    }

    /// Refuses an object of another domain.
    pub(crate) fn expect_same(&self, other: &Self) -> Result<()> {
        if Arc::ptr_eq(&self.0, &other.0) { Ok(()) } else { Err(Errno(FI_EDOMAIN)) }
    }
}

static OPERATIONS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: address_vector::open,
    cq_open: completion_queue::open,
    endpoint: endpoint::open,
    scalable_ep: absent,
    cntr_open: counter::open,
    poll_open: sets::open_poll_set,
    stx_ctx: absent,
    srx_ctx: absent,
    query_atomic: endpoint::atomics::query,
    query_collective: absent,
    endpoint2: absent,
};

impl Common for Domain {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    unsafe fn bind(&self, other: Fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let queue = unsafe { body::<EventQueue>(other)? };
        *self.events.lock() = Some((queue.clone(), flags));
        Ok(())
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        match command {
            // SAFETY: the caller's promise. A raw key is the key's own bytes.
            FI_MAP_RAW_MR => unsafe {
                let raw = input(argument.cast::<fi_mr_map_raw>())?;
                let bytes = input(raw.raw_key.cast::<[u8; size_of::<u64>()]>());
                if raw.key_size != size_of::<u64>() {
                    return Err(Errno::INVALID);
                }
                output(raw.key, u64::from_le_bytes(*bytes?))
            },
            FI_UNMAP_KEY => Ok(()),
            _ => Err(Errno::NOT_OFFERED),
        }
    }
}

impl Class for Domain {
    const CLASS: usize = FI_CLASS_DOMAIN;
    type Head = fid_domain;

    fn head(&self, fid: fid) -> fid_domain {
        fid_domain { fid, ops: &OPERATIONS, mr: &memory_region::OPERATIONS }
    }
}

entries!(
    pub(crate) fn open(
        fabric: Fid,
        info: *const fi_info,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let fabric = body::<Fabric>(fabric)?.clone();
        let hints = Hints::copy(input(info)?);
        let (Hints { info, domain, .. }, job) = (&hints, auth_key::job_of(&hints)?);
        let (name, [source, _]) = (text(domain.name)?, Format::read_both(info)?);
        let found = Site::all().into_iter().find_map(|site| {
            let suits = name.is_none_or(|name| name == site.name)
                && source.is_none_or(|source| site.has(source.ip()));
            Some((Format::of(info.addr_format, site.ip()).filter(|_| suits)?, site))
        });
        let (format, site) = found.ok_or_else(|| {
            Errno(libc::ENODEV).because(format!("no domain {name:?} has the address {source:?}"))
        })?;
        let (device, engine) = (Mutex::new(site.open(source, job)?), Arc::new(Engine::new()?));
        let is_automatic = domain.data_progress == FI_PROGRESS_AUTO;
        let _auto_progress = is_automatic.then(|| AutoProgress::start(&engine)).transpose()?;
        let events = Mutex::new(None);
        let parts = Parts { _auto_progress, engine, device, site, format, fabric, events };
        publish(Domain(Arc::new(parts)), context, out)
    }
);
