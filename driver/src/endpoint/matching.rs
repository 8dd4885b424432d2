//! The choices made for an endpoint whose host matches.

use std::time::Duration;

use uenic_firmware_iface::admin::Service;

use crate::{Error, Result};

/// The limits of an endpoint whose host matches.
///
/// Such an endpoint takes tags, keeps messages that come before their receives, and matches each
/// sender's messages in the order they were sent. It does that work while its completion queue is
/// polled or waited on.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let mut completions = device.completion_queue(8)?;
/// let config = EndpointConfig::new(Transport::Rud).matching(Matching::default().eager_limit(1024));
/// let mut endpoint = device.endpoint(&completions, &config)?;
/// # let peer = device.address_handle(endpoint.address())?;
///
/// // The message comes first, and waits for its receive.
/// endpoint.post(Request::send(&peer, b"gradient").tag(7).quiet(), 1)?;
/// let has_come = || endpoint.peek(Selector::tag(7)).is_some();
/// assert!(completions.wait_until(Duration::from_secs(60), has_come)?);
///
/// endpoint.post(Request::receive_matching(device.buffer(64)?, Selector::tag(7)), 2)?;
/// let done = completions.wait(Duration::from_secs(60))?.next().ok_or("timed out")?;
/// assert_eq!((done.tag, &done.buffer[..]), (Some(7), &b"gradient"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Matching {
    pub(crate) eager_limit: usize,
    pub(crate) overflow_buffers: usize,
    pub(crate) unexpected_limit: usize,
    pub(crate) stall_after: Duration,
    pub(crate) awaited: Option<(u32, Duration)>,
}

impl Default for Matching {
    fn default() -> Self {
        Self {
            eager_limit: 16 << 10,
            overflow_buffers: 512,
            unexpected_limit: 64 << 20,
            stall_after: Duration::from_secs(10),
            awaited: None,
        }
    }
}

impl Matching {
    /// A message of up to this size goes at once, and the receiving host copies it. A longer one
    /// waits at its sender until it is matched, and lands with no copy. 16 KiB by default, and at
    /// most 1 MiB. Peers may differ.
    pub fn eager_limit(self, bytes: usize) -> Self {
        Self { eager_limit: bytes, ..self }
    }

    /// How many messages can arrive between two polls before senders must retry: 512 by default.
    /// Each takes a buffer of the eager limit. An endpoint gets fewer when many share a completion
    /// queue.
    pub fn overflow_buffers(self, count: usize) -> Self {
        Self { overflow_buffers: count, ..self }
    }

    /// The memory for messages that no receive has taken yet: 64 MiB by default. Each counts as its
    /// bytes and 320 more; a long one has no bytes here.
    ///
    /// A sender is held back while it has more than three times what is still free. What is on its
    /// way by then is kept too, so the limit can be passed by twice what the overflow buffers hold.
    pub fn unexpected_limit(self, bytes: usize) -> Self {
        Self { unexpected_limit: bytes, ..self }
    }

    /// When a sender has been held back for this long, and none of its messages has been received,
    /// the receives that have waited as long and that it could satisfy fail as
    /// [`UnexpectedLimit`](crate::Failure::UnexpectedLimit). 10 s by default.
    pub fn stall_after(self, wait: Duration) -> Self {
        Self { stall_after: wait, ..self }
    }

    /// Peers with this [key](crate::Address::key) may still be starting. While a peer's device has no
    /// such endpoint, a send to it is repeated for up to `wait`, and keeps its place in send order.
    /// By default it fails as [`EndpointGone`](crate::Failure::EndpointGone) at once.
    pub fn await_peers(self, key: u32, wait: Duration) -> Self {
        Self { awaited: Some((key, wait)), ..self }
    }

    pub(crate) fn check(&self, service: Service) -> Result<()> {
        let cause = match service {
            _ if self.eager_limit > 1 << 20 => {
                format!("the eager limit is at most 1 MiB, not {} bytes", self.eager_limit)
            }
            _ if self.overflow_buffers == 0 => "matching needs at least one overflow buffer".into(),
            Service::Rud | Service::Rod | Service::Rudi => return Ok(()),
            _ => "only RUD, ROD and RUDI endpoints can match on the host".into(),
        };
        Err(Error::InvalidArgument(cause))
    }
}
