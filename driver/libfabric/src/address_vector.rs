//! `fi_av`.

use std::ffi::{c_char, c_int};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use parking_lot::Mutex;
use uenic_libfabric_sys::*;

use crate::boundary::{absent, array, copy_out, copy_text_out, entries, input, output, text};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::event_queue::{EventQueue, Subject};
use crate::naming::Name;
use crate::object::{Class, Common, body, publish};
use crate::peers::{Peers, new_handle};

/// Its endpoints hold clones.
#[derive(Clone)]
pub(crate) struct AddressVector(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) domain: Domain,
    pub(crate) key: usize,
    /// Insertions end with an event.
    is_asynchronous: bool,
    events: Mutex<Option<EventQueue>>,
}

/// The arguments that all insertions share.
struct Insertion {
    vector: Fid,
    indices: *mut u64,
    flags: u64,
    context: Ptr,
}

impl Parts {
    fn with_peers<T>(&self, act: impl FnOnce(&mut Peers) -> T) -> T {
        act(&mut self.domain.engine.lock().bindable.vectors[self.key])
    }

    fn insert(&self, name: Name) -> Result<u64> {
        let address = self.domain.address_of(name);
        // Only the device knows whom it can reach.
        new_handle(&self.domain.device(), address)?;
        Ok(self.with_peers(|peers| peers.insert(address)))
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.domain.engine.lock().bindable.vectors.remove(self.key);
    }
}

impl Insertion {
    /// # Safety
    /// The vector is open. The array of indices is null or has room for `count`, and so has that of
    /// errors with `FI_SYNC_ERR`.
    unsafe fn run(&self, count: usize, nth: impl Fn(usize) -> Result<Name>) -> Result<c_int> {
        // SAFETY: the caller's promise.
        let parts = unsafe { &body::<AddressVector>(self.vector)?.0 };
        if self.flags & !(FI_MORE | FI_SYNC_ERR) != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        c_int::try_from(count).map_err(|_| Errno::INVALID)?;
        let events =
            parts.is_asynchronous.then(|| parts.events.lock().clone().ok_or(Errno(FI_ENOEQ)));
        let events = events.transpose()?;
        let (object, context) = (self.vector as usize, self.context as usize);
        let mut inserted = 0;
        for index in 0..count {
            let result = nth(index).and_then(|name| parts.insert(name));
            inserted += c_int::from(result.is_ok());
            // SAFETY: the caller's promise.
            unsafe {
                if !self.indices.is_null() {
                    output(self.indices.add(index), result.unwrap_or(FI_ADDR_NOTAVAIL))?;
                }
                if self.flags & FI_SYNC_ERR != 0 && !self.context.is_null() {
                    let errno = result.err().map_or(0, |errno| errno.0);
                    output(self.context.cast::<c_int>().add(index), errno)?;
                }
            }
            if let (Some(events), Err(errno)) = (&events, result) {
                events.report_error(errno, Subject { object, context, data: index as u64 });
            }
        }
        let Some(events) = events else { return Ok(inserted) };
        events.report(FI_AV_COMPLETE, Subject { object, context, data: inserted as u64 });
        Ok(0)
    }
}

/// The name that is `nodes` and `services` after `first`. Nodes count up by IP address.
fn stepped(first: Name, nodes: usize, services: usize) -> Option<Name> {
    let Name::Parts { ip, service } = first else {
        return (nodes + services == 0).then_some(first);
    };
    let ip = match ip {
        IpAddr::V4(ip) => IpAddr::V4(ip.to_bits().checked_add(nodes.try_into().ok()?)?.into()),
        IpAddr::V6(ip) => IpAddr::V6(ip.to_bits().checked_add(nodes as u128)?.into()),
    };
    Some(Name::Parts { ip, service: service.checked_add(services.try_into().ok()?)? })
}

static OPERATIONS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert,
    insertsvc,
    insertsym,
    remove,
    lookup,
    straddr,
    av_set: absent,
};

impl Common for AddressVector {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    unsafe fn bind(&self, other: Fid, _flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        *self.0.events.lock() = Some(unsafe { body::<EventQueue>(other)? }.clone());
        Ok(())
    }
}

impl Class for AddressVector {
    const CLASS: usize = FI_CLASS_AV;
    type Head = fid_av;

    fn head(&self, fid: fid) -> fid_av {
        fid_av { fid, ops: &OPERATIONS }
    }
}

entries!(
    pub(crate) fn open(
        domain: Fid,
        attr: *mut fi_av_attr,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let (domain, attr) =
            (body::<Domain>(domain)?.clone(), attr.as_mut().ok_or(Errno::INVALID)?);
        if !attr.name.is_null() {
            return Err(Errno::NOT_OFFERED.because("processes cannot share an address vector"));
        }
        if attr.flags & !(FI_EVENT | FI_SYMMETRIC) != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        match attr.r#type {
            0 => attr.r#type = FI_AV_TABLE,
            FI_AV_MAP | FI_AV_TABLE => {}
            _ => return Err(Errno::INVALID),
        }
        let key = domain.engine.lock().bindable.vectors.insert(Peers::default());
        let is_asynchronous = attr.flags & FI_EVENT != 0;
        let parts = Parts { domain, key, is_asynchronous, events: Mutex::default() };
        publish(AddressVector(Arc::new(parts)), context, out)
    }

    fn insert(
        vector: Fid,
        addresses: Ptr,
        count: usize,
        indices: *mut u64,
        flags: u64,
        context: Ptr,
    ) -> Result<c_int> {
        let format = body::<AddressVector>(vector)?.0.domain.format;
        let len = format.len_bytes();
        let bytes = array(addresses.cast::<u8>(), count.checked_mul(len).ok_or(Errno::INVALID)?)?;
        let insertion = Insertion { vector, indices, flags, context };
        insertion.run(count, |nth| format.decode(&bytes[nth * len..][..len]))
    }

    fn insertsvc(
        vector: Fid,
        node: *const c_char,
        service: *const c_char,
        index: *mut u64,
        flags: u64,
        context: Ptr,
    ) -> Result<c_int> {
        Ok(insertsym(vector, node, 1, service, 1, index, flags, context))
    }

    fn insertsym(
        vector: Fid,
        node: *const c_char,
        nodes: usize,
        service: *const c_char,
        services: usize,
        indices: *mut u64,
        flags: u64,
        context: Ptr,
    ) -> Result<c_int> {
        let node = text(node)?;
        if nodes > 1 && node.is_none_or(|node| node.parse::<IpAddr>().is_err()) {
            return Err(Errno::INVALID.because("a range of nodes must start at an IP address"));
        }
        let first = Name::resolve(node, text(service)?, Ipv4Addr::LOCALHOST, true);
        let count = nodes.checked_mul(services).ok_or(Errno::INVALID)?;
        Insertion { vector, indices, flags, context }
            .run(count, |nth| stepped(first?, nth / services, nth % services).ok_or(Errno::INVALID))
    }

    fn remove(vector: Fid, indices: *const u64, count: usize, flags: u64) -> Result<c_int> {
        if flags != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        let indices = array(indices, count)?;
        body::<AddressVector>(vector)?.0.with_peers(|peers| {
            // One bad index does not keep the others in.
            let failures = indices.iter().filter(|&&index| peers.remove(index).is_err()).count();
            if failures == 0 { Ok(0) } else { Err(Errno::INVALID) }
        })
    }

    fn lookup(vector: Fid, index: u64, to: Ptr, len: *mut usize) -> Result<c_int> {
        let parts = &body::<AddressVector>(vector)?.0;
        let address = parts.with_peers(|peers| peers.address(index))?;
        copy_out(&parts.domain.format.encode(address), to, len).map(|_| 0)
    }

    fn straddr(
        vector: Fid,
        address: Ptr,
        to: *mut c_char,
        len: *mut usize,
    ) -> Result<*const c_char> {
        let domain = &body::<AddressVector>(vector)?.0.domain;
        let name = domain.format.read(address, domain.format.len_bytes())?.ok_or(Errno::INVALID)?;
        let string = domain.address_of(name).to_string();
        copy_text_out(string.as_bytes(), to, *input(len)?);
        output(len, string.len() + 1)?;
        Ok(to.cast_const())
    }
);
