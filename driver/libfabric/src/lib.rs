//! The libfabric provider `uenic`: reliable datagram endpoints on the driver's public API.
//!
//! The driver matches tags and speaks the protocol. This crate translates objects, flags and
//! errors. `docs/mpi.md` says how to use it.
//!
//! Each domain has one lock, around its `State`. Every endpoint completes on a driver's queue of its
//! own, and *progress* moves what has completed from there to libfabric's queues and counters.

#![allow(unsafe_code, reason = "every call comes from C, with pointers")]

mod address_vector;
mod auth_key;
mod boundary;
mod completion_queue;
mod counter;
mod domain;
mod endpoint;
mod error;
mod event_queue;
mod fabric;
mod format;
mod info;
mod library;
mod memory_region;
mod naming;
mod object;
mod peers;
mod progress;
mod sets;
mod settings;
mod sites;
mod waiting;

use uenic_libfabric_sys::fi_provider;

/// What libfabric calls once it has loaded this file. Null makes it skip the provider.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut fi_provider {
    boundary::guard(|| {
        let provider = library::introduce()?;
        settings::define();
        Ok(provider)
    })
}
