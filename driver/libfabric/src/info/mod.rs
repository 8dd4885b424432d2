//! `fi_getinfo`: one entry for each site that suits the addresses and the hints.

pub(crate) mod offer;

use std::collections::HashSet;
use std::ffi::{c_char, c_int};
use std::net::Ipv4Addr;

use uenic::Address;
use uenic_libfabric_sys::*;

use self::offer::{Hints, Offer};
use crate::auth_key;
use crate::boundary::{entries, output, text};
use crate::error::{Errno, Result};
use crate::format::Format;
use crate::library::{self, inform};
use crate::naming::Name;
use crate::sites::{self, Site};

/// Every domain reaches every other, as far as IP does.
pub(crate) const FABRIC_NAME: &str = "uenic";

/// What the application said about where it is, and where it is going.
struct Places<'a> {
    domain: Option<&'a str>,
    addr_format: u32,
    source: Option<Name>,
    destination: Option<Name>,
    job: Option<u32>,
}

impl Places<'_> {
    /// # Safety
    /// The pointers in `hints` are null or valid.
    unsafe fn hinted(hints: &Hints) -> Result<Self> {
        let Hints { info, domain, fabric, .. } = hints;
        // SAFETY: the caller's promise.
        unsafe {
            if text(fabric.name)?.is_some_and(|name| name != FABRIC_NAME) {
                return Err(Errno::NO_DATA);
            }
            let [source, destination] = Format::read_both(info)?;
            let (domain, addr_format) = (text(domain.name)?, info.addr_format);
            Ok(Self { domain, addr_format, source, destination, job: auth_key::job_of(hints)? })
        }
    }

    fn add(&mut self, node: Option<&str>, service: Option<&str>, flags: u64) -> Result<()> {
        let resolve = |nowhere| Name::resolve(node, service, nowhere, flags & FI_NUMERICHOST == 0);
        if node.is_none() && service.is_none() {
            return Ok(());
        }
        match flags & FI_SOURCE {
            0 => self.destination = Some(resolve(Ipv4Addr::LOCALHOST)?),
            _ => self.source = Some(resolve(Ipv4Addr::UNSPECIFIED)?),
        }
        Ok(())
    }

    fn sites(&self) -> Vec<Site> {
        let mut sites = Site::all();
        sites.retain(|site| {
            self.domain.is_none_or(|name| name == site.name)
                && Format::of(self.addr_format, site.ip()).is_some()
                && self.source.is_none_or(|source| site.has(source.ip()))
        });
        if let Some(peer) = self.destination.map(Name::ip) {
            sites.retain(|site| site.is_card() || site.ip().is_ipv4() == peer.is_ipv4());
            let routed = sites::facing(peer);
            let is_routed = |site: &Site| routed.is_some_and(|ip| site.has(ip));
            if sites.iter().any(is_routed) {
                sites.retain(is_routed);
            }
        }
        let mut names = HashSet::new();
        sites.retain(|site| names.insert(site.name.clone()));
        sites
    }

    fn source_at(&self, site: &Site) -> Address {
        let anyone = Name::Parts { ip: site.ip(), service: 0 };
        let mut address = self.source.unwrap_or(anyone).address(site.port());
        // A service with no node listens on every interface, unless one was named.
        let is_named = self.domain.is_some() || crate::settings::interface().is_some();
        if address.ip.is_unspecified() && (is_named || site.name.starts_with("udp:")) {
            address.ip = site.ip();
        }
        address
    }

    fn describe(&self, site: &Site, offer: &Offer) -> Result<*mut fi_info> {
        let format = Format::of(self.addr_format, site.ip()).ok_or(Errno::NO_DATA)?;
        let source = format.encode(self.source_at(site));
        let destination = self.destination.map(|name| format.encode(name.address(site.port())));
        let entry = library::allocate_info()?;
        // SAFETY: a new `fi_info` has all its attributes, and they are at least as long as ours.
        unsafe {
            let info = &mut *entry;
            info.caps = offer.caps;
            (*info.tx_attr, *info.rx_attr, *info.ep_attr) = (offer.tx, offer.rx, offer.ep);
            *info.domain_attr =
                fi_domain_attr { name: c_copy(site.name.as_bytes()), ..offer.domain };
            (*info.fabric_attr).name = c_copy(FABRIC_NAME.as_bytes());
            if let Some(key) = self.job.map(auth_key::bytes_of) {
                let (domain, ep) = (&mut *info.domain_attr, &mut *info.ep_attr);
                (domain.auth_key, domain.auth_key_size) = (c_copy(&key).cast(), key.len());
                (ep.auth_key, ep.auth_key_size) = (c_copy(&key).cast(), key.len());
            }
            info.addr_format = format.addr_format();
            (info.src_addr, info.src_addrlen) = (c_copy(&source).cast(), source.len());
            if let Some(bytes) = destination {
                (info.dest_addr, info.dest_addrlen) = (c_copy(&bytes).cast(), bytes.len());
            }
        }
        Ok(entry)
    }
}

/// A terminated copy that libfabric can `free`.
fn c_copy(bytes: &[u8]) -> *mut c_char {
    // SAFETY: the copy fits what was allocated.
    unsafe {
        let copy = libc::calloc(bytes.len() + 1, 1).cast::<u8>();
        if copy.is_null() {
            std::alloc::handle_alloc_error(std::alloc::Layout::for_value(bytes));
        }
        copy.copy_from(bytes.as_ptr(), bytes.len());
        copy.cast()
    }
}

fn list(version: u32, hints: &Hints, places: &Places) -> Result<*mut fi_info> {
    let sites = places.sites();
    // Open MPI deals its ranks out over all domains that look alike, so loopback must look
    // different. Where there is nothing else, it has to do for an application that insists.
    let only_loopback = sites.iter().all(|site| site.ip().is_loopback());
    let mut list = std::ptr::null_mut();
    for site in sites.iter().rev() {
        let reaches_out = only_loopback || !site.ip().is_loopback();
        let Ok(offer) = Offer::new(version, hints, reaches_out, site.is_card()) else { continue };
        // SAFETY: the list is ours until it is returned.
        unsafe {
            let entry = places.describe(site, &offer).inspect_err(|_| library::free_infos(list))?;
            (*entry).next = std::mem::replace(&mut list, entry);
        }
    }
    if list.is_null() {
        inform("no device or interface suits the names, addresses and sizes asked for");
        return Err(Errno::NO_DATA);
    }
    Ok(list)
}

entries!(
    pub(crate) fn getinfo(
        version: u32,
        node: *const c_char,
        service: *const c_char,
        flags: u64,
        hints: *const fi_info,
        out: *mut *mut fi_info,
    ) -> Result<c_int> {
        output(out, std::ptr::null_mut())?;
        let hints = Hints::copy(hints);
        // Other providers ask too, so most refusals must come before any system call.
        Offer::new(version, &hints, true, false)?;
        let mut places = Places::hinted(&hints).map_err(|_| Errno::NO_DATA)?;
        places.add(text(node)?, text(service)?, flags).map_err(|_| Errno::NO_DATA)?;
        output(out, list(version, &hints, &places)?)?;
        Ok(0)
    }
);
