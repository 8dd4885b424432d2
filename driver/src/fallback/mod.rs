//! The software fallback: the card's firmware, run on the host.

use std::net::SocketAddrV4;
use std::sync::Arc;

use crate::nic::Nic;
use crate::{Device, Error, Result};

pub(crate) fn over_sockets(_local: SocketAddrV4) -> Result<(Arc<dyn Nic>, String)> {
    Err(Error::Unsupported("no fallback in this build".into()))
}

pub(crate) fn over_raw_queue(_card: Device) -> Result<Arc<dyn Nic>> {
    Err(Error::Unsupported("no fallback in this build".into()))
}
