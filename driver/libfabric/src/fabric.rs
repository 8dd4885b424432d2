//! `fi_fabric`. It holds nothing but the count of its children.

use std::ffi::c_int;
use std::sync::Arc;

use uenic_libfabric_sys::*;

use crate::boundary::{absent, array, entries, input, text};
use crate::error::Errno;
use crate::info::FABRIC_NAME;
use crate::object::{Class, Common, publish};
use crate::{domain, event_queue, sets, waiting};

#[derive(Clone)]
pub(crate) struct Fabric {
    /// The interface that the application asked for. Each child holds a clone.
    pub(crate) api_version: Arc<u32>,
}

static OPERATIONS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: domain::open,
    passive_ep: absent,
    eq_open: event_queue::open,
    wait_open: sets::open_wait_set,
    trywait,
    domain2: absent,
};

impl Common for Fabric {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.api_version) > 1
    }
}

impl Class for Fabric {
    const CLASS: usize = FI_CLASS_FABRIC;
    type Head = fid_fabric;

    fn head(&self, fid: fid) -> fid_fabric {
        fid_fabric { fid, ops: &OPERATIONS, api_version: *self.api_version }
    }
}

entries!(
    pub(crate) fn open(attr: *const fi_fabric_attr, out: *mut Fid, context: Ptr) -> Result<c_int> {
        let attr = input(attr)?;
        if text(attr.name)?.is_some_and(|name| name != FABRIC_NAME) {
            return Err(Errno::NO_DATA);
        }
        publish(Fabric { api_version: Arc::new(attr.api_version) }, context, out)
    }

    fn trywait(_fabric: Fid, objects: *const Fid, count: c_int) -> Result<c_int> {
        for &object in array(objects, count.try_into().map_err(|_| Errno::INVALID)?)? {
            let (source, wait) = waiting::waitable(object)?;
            wait.try_wait(&*source)?;
        }
        Ok(0)
    }
);
