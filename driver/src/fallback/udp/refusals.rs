//! What the kernel has refused the sockets, for any thread to read.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

use nix::errno::Errno;

use crate::Hindrance;
use crate::lock;

#[derive(Default)]
pub(super) struct Refusals {
    /// How many it would not take, for whatever reason.
    pub(super) datagrams: AtomicU64,
    /// Spares a successful send the lock.
    has_latest: AtomicBool,
    /// It stands until such a datagram is taken.
    latest: Mutex<Option<Refusal>>,
    /// The errno for which datagrams leave singly, or zero.
    segmentation: AtomicI32,
}

struct Refusal {
    to: SocketAddr,
    len_bytes: usize,
    errno: Errno,
}

/// Whether a queue is only full for the moment.
pub(super) fn is_congestion(errno: Errno) -> bool {
    matches!(errno, Errno::EAGAIN | Errno::ENOBUFS)
}

impl Refusals {
    #[cold]
    pub(super) fn refused(&self, to: SocketAddr, len_bytes: usize, count: usize, errno: Errno) {
        self.datagrams.fetch_add(count as u64, Relaxed);
        if !is_congestion(errno) {
            *lock(&self.latest) = Some(Refusal { to, len_bytes, errno });
            self.has_latest.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn taken(&self, to: SocketAddr, len_bytes: usize, count: usize) {
        if count > 1 {
            self.segmentation.store(0, Relaxed);
        }
        if self.has_latest.load(Relaxed) {
            self.forget(to, len_bytes);
        }
    }

    #[cold]
    fn forget(&self, to: SocketAddr, len_bytes: usize) {
        let mut latest = lock(&self.latest);
        latest.take_if(|it| {
            it.to == to && (it.errno != Errno::EMSGSIZE || len_bytes >= it.len_bytes)
        });
        self.has_latest.store(latest.is_some(), Relaxed);
    }

    pub(super) fn segmentation_refused(&self, errno: Errno) {
        self.segmentation.store(errno as i32, Relaxed);
    }

    pub(super) fn hindrances(&self) -> Vec<Hindrance> {
        let sends = (lock(&self.latest).as_ref())
            .map(|latest| Hindrance::SendsRefused { to: latest.to, errno: latest.errno as i32 });
        let errno = self.segmentation.load(Relaxed);
        sends
            .into_iter()
            .chain((errno != 0).then_some(Hindrance::NoSegmentation { errno }))
            .collect()
    }
}
