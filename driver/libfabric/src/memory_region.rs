//! `fi_mr`. Only memory for peers needs registering. They name it by key and offset.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use uenic::{Access, Device, RemoteKey, Window};
use uenic_libfabric_sys::*;

use crate::auth_key;
use crate::boundary::{array, copy_out, entries, input, output};
use crate::counter::{Count, Counter};
use crate::domain::Domain;
use crate::endpoint::Endpoint;
use crate::error::{Errno, Result};
use crate::event_queue::Subject;
use crate::object::{Class, Common, body, publish};

pub(crate) struct MemoryRegion {
    window: Option<Arc<Window>>,
    key: u64,
    /// Each with the key of its [`Watch`].
    counters: Mutex<Vec<(Counter, usize)>>,
    _device: Option<Arc<Device>>,
    domain: Domain,
}

/// A counter's binding to a region. It is under the domain's lock.
pub(crate) struct Watch {
    window: Arc<Window>,
    count: usize,
    passed_on: u32,
}

impl Watch {
    /// It asks the device, so it is called only after an endpoint has served a peer.
    pub(crate) fn pass_on(&mut self, counts: &mut Slab<Count>) {
        // Once the device has failed, nothing changes any more.
        let total = self.window.changes().unwrap_or(self.passed_on);
        match total.wrapping_sub(std::mem::replace(&mut self.passed_on, total)) {
            0 => {}
            more => counts[self.count].add(more.into(), 0),
        }
    }
}

impl MemoryRegion {
    fn bind_counter(&self, counter: &Counter, flags: u64) -> Result<()> {
        self.domain.expect_same(&counter.0.domain)?;
        if flags != FI_REMOTE_WRITE {
            return Err(Errno::BAD_FLAGS);
        }
        let window = self.window.clone();
        let window = window.ok_or_else(|| Errno::INVALID.because("peers cannot use the region"))?;
        let mut state = self.domain.engine.lock();
        let watch = Watch { passed_on: window.changes()?, window, count: counter.0.key };
        self.counters.lock().push((counter.clone(), state.bindable.watches.insert(watch)));
        Ok(())
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        for &(_, key) in self.counters.get_mut().iter() {
            let bindable = &mut self.domain.engine.lock().bindable;
            bindable.watches.remove(key).pass_on(&mut bindable.counts);
        }
    }
}

/// The 32 bits that the wire has room for.
///
/// Open MPI uses pointers as keys, whatever `mr_key_size` says. So a longer key is folded, not
/// refused; two that fold alike cannot be registered together.
fn fold(key: u64) -> u32 {
    const ODD_AND_WELL_MIXED: u32 = 0x9e37_79b1;
    key as u32 ^ ((key >> 32) as u32).wrapping_mul(ODD_AND_WELL_MIXED)
}

pub(crate) fn remote_key(key: u64) -> RemoteKey {
    RemoteKey(fold(key).into())
}

/// `None` if peers may do nothing.
fn rights(access: u64) -> Option<Access> {
    match (access & FI_REMOTE_READ != 0, access & FI_REMOTE_WRITE != 0) {
        (false, false) => None,
        (true, false) => Some(Access::new().read()),
        (false, true) => Some(Access::new().write().atomic()),
        (true, true) => Some(Access::new().read().write().atomic()),
    }
}

pub(crate) static OPERATIONS: fi_ops_mr =
    fi_ops_mr { size: size_of::<fi_ops_mr>(), reg, regv, regattr };

impl Common for MemoryRegion {
    unsafe fn bind(&self, other: Fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match body::<Counter>(other) {
                Ok(counter) => self.bind_counter(counter, flags),
                // Every endpoint of the domain serves it already.
                Err(_) => body::<Endpoint>(other).map(drop),
            }
        }
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        match command {
            FI_ENABLE => Ok(()),
            // SAFETY: the caller's promise.
            FI_GET_RAW_MR => unsafe {
                let raw = input(argument.cast::<fi_mr_raw_attr>())?;
                match copy_out(&self.key.to_le_bytes(), raw.raw_key.cast(), raw.key_size)? {
                    true => output(raw.base_addr, 0),
                    false => Err(Errno::TOO_SMALL),
                }
            },
            _ => Err(Errno::NOT_OFFERED),
        }
    }
}

impl Class for MemoryRegion {
    const CLASS: usize = FI_CLASS_MR;
    type Head = fid_mr;

    fn head(&self, fid: fid) -> fid_mr {
        fid_mr { fid, mem_desc: std::ptr::null_mut(), key: self.key }
    }
}

entries!(
    fn reg(
        domain: Fid,
        buf: Ptr,
        len: usize,
        access: u64,
        offset: u64,
        key: u64,
        flags: u64,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let domain = body::<Domain>(domain)?;
        if flags & !FI_RMA_EVENT != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        if offset != 0 || buf.is_null() && len > 0 {
            return Err(Errno::INVALID);
        }
        let memory = std::ptr::slice_from_raw_parts_mut(buf.cast(), len);
        let device = domain.device();
        let expose = |rights: Access| device.foreign_window(memory, rights.key(fold(key)));
        let window = rights(access).map(expose).transpose()?.map(Arc::new);
        let (_device, counters) = (window.is_some().then_some(device), Mutex::default());
        let region = MemoryRegion { window, key, counters, _device, domain: domain.clone() };
        publish(region, context, out)?;
        if let Some((events, flags)) = &*domain.events.lock()
            && flags & FI_REG_MR != 0
        {
            let subject = Subject { object: *out as usize, context: context as usize, data: 0 };
            events.report(FI_MR_COMPLETE, subject);
        }
        Ok(0)
    }

    fn regv(
        domain: Fid,
        iov: *const iovec,
        count: usize,
        access: u64,
        offset: u64,
        key: u64,
        flags: u64,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let (buf, len) = match array(iov, count)? {
            [] => (std::ptr::null_mut(), 0),
            [only] => (only.iov_base, only.iov_len),
            _ => return Err(Errno::INVALID.because("a memory region has one piece")),
        };
        Ok(reg(domain, buf, len, access, offset, key, flags, out, context))
    }

    fn regattr(domain: Fid, attr: *const fi_mr_attr, flags: u64, out: *mut Fid) -> Result<c_int> {
        let api = *body::<Domain>(domain)?.fabric.api_version;
        if attr.is_null() {
            return Err(Errno::INVALID);
        }
        // An older application's structure ends sooner, so it is read field by field.
        if api >= version(1, 5) {
            let job = auth_key::read((*attr).auth_key, (*attr).auth_key_size)?;
            auth_key::expect_job(&body::<Domain>(domain)?.device(), job)?;
        }
        if api >= version(1, 10) && (*attr).iface != FI_HMEM_SYSTEM {
            return Err(Errno::NOT_OFFERED.because("there is no device memory"));
        }
        let fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, context, .. } = *attr;
        Ok(regv(domain, mr_iov, iov_count, access, offset, requested_key, flags, out, context))
    }
);
