//! The `FI_UENIC_*` variables.

use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::time::Duration;

use uenic::{Matching, Options};

use crate::error::{Errno, Result};
use crate::library;
use crate::naming::SERVICE_KEY;

/// An endpoint's two depths together are those of the driver's deepest completion queue.
pub(crate) const MAX_DEPTH: usize = 32_768;
const DEFAULT_DEPTH: usize = 8192;
/// As long as the driver gives a peer that has never answered.
const DEFAULT_SERVICE_WAIT: Duration = Duration::from_secs(10);

struct Setting {
    name: &'static CStr,
    help: &'static CStr,
}

const IFACE: Setting =
    Setting { name: c"iface", help: c"The one network interface to offer (default: all)" };
const JOB: Setting =
    Setting { name: c"job", help: c"The JobID; only endpoints of one job talk. An auth_key overrides it (default: UENIC_JOB, else 1)" };
const MTU: Setting = Setting {
    name: c"mtu",
    help: c"A full packet's payload: 1024, 2048, 4096 or 8192 (default: the largest that the link carries; at most 4096 on a card)",
};
const PEER_TIMEOUT_MS: Setting = Setting {
    name: c"peer_timeout_ms",
    help: c"How long a silent peer has until it counts as dead (default: 10000 if it never answered, else 60000)",
};
const TX_SIZE: Setting =
    Setting { name: c"tx_size", help: c"Outstanding sends for each endpoint (default: 8192)" };
const RX_SIZE: Setting =
    Setting { name: c"rx_size", help: c"Posted receives for each endpoint (default: 8192)" };
const OVERFLOW_BUFFERS: Setting = Setting {
    name: c"overflow_buffers",
    help: c"Messages that can reach an endpoint between two polls (default and most: 512)",
};
const UNEXPECTED_BYTES: Setting = Setting {
    name: c"unexpected_bytes",
    help: c"Memory for messages that no receive has matched, for each endpoint (default: 67108864)",
};
const ENDPOINTS: Setting = Setting {
    name: c"endpoints",
    help: c"How many endpoints the fallback has room for (default: 256)",
};
const CONTEXTS: Setting = Setting {
    name: c"contexts",
    help: c"How many peers the fallback talks to at once before they take turns (default: 4096)",
};

impl Setting {
    fn variable(&self) -> String {
        format!("FI_UENIC_{}", self.name.to_string_lossy().to_uppercase())
    }

    fn text(&self) -> Option<String> {
        variable(&self.variable())
    }

    fn number(&self, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        let Some(text) = self.text() else { return Ok(None) };
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.map(Some).ok_or_else(|| {
            let (name, least, most) = (self.variable(), range.start(), range.end());
            complain(format!("{name} is {text:?}, but must be a number from {least} to {most}"));
            Errno::INVALID
        })
    }
}

/// An environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// Tells the user of a mistake in the set-up, which MPI would report as a bare number.
pub(crate) fn complain(cause: impl std::fmt::Display) {
    use std::io::Write;
    // A closed pipe is no reason to fail differently.
    let _ = writeln!(std::io::stderr(), "uenic: {cause}");
}

/// Lists the variables in `fi_info --env`.
pub(crate) fn define() {
    let all = [
        IFACE,
        JOB,
        MTU,
        PEER_TIMEOUT_MS,
        TX_SIZE,
        RX_SIZE,
        OVERFLOW_BUFFERS,
        UNEXPECTED_BYTES,
        ENDPOINTS,
        CONTEXTS,
    ];
    all.iter().for_each(|setting| library::define_parameter(setting.name, setting.help));
}

pub(crate) fn interface() -> Option<String> {
    IFACE.text()
}

/// How many sends and receives an endpoint holds, where the application has no wish.
pub(crate) fn depths() -> Result<(usize, usize)> {
    let depth = |setting: Setting| setting.number(1..=MAX_DEPTH);
    Ok((depth(TX_SIZE)?.unwrap_or(DEFAULT_DEPTH), depth(RX_SIZE)?.unwrap_or(DEFAULT_DEPTH)))
}

/// The driver knows the bound, and names it when it refuses.
pub(crate) fn endpoints() -> Result<Option<usize>> {
    ENDPOINTS.number(1..=u32::MAX as usize)
}

fn peer_timeout() -> Result<Option<Duration>> {
    Ok(PEER_TIMEOUT_MS.number(1..=u32::MAX as usize)?.map(|ms| Duration::from_millis(ms as u64)))
}

/// For the job that an `auth_key` names. With none here or in the settings, the driver chooses.
pub(crate) fn device_options(job: Option<u32>) -> Result<Options> {
    let mut options = Options::default();
    if let Some(job) = job.or(JOB.number(0..=uenic::MAX_JOB as usize)?.map(|job| job as u32)) {
        options = options.job(job);
    }
    if let Some(endpoints) = endpoints()? {
        options = options.endpoints(endpoints);
    }
    if let Some(contexts) = CONTEXTS.number(1..=u32::MAX as usize)? {
        options = options.contexts(contexts);
    }
    if let Some(silence) = peer_timeout()? {
        options = options.unreachable_after(silence).unresponsive_after(silence);
    }
    Ok(options)
}

pub(crate) fn payload_mtu() -> Result<Option<usize>> {
    MTU.number(1024..=uenic::LARGEST_PAYLOAD_MTU)
}

pub(crate) fn matching() -> Result<Matching> {
    // A server's ports answer from `fi_domain` on, which may be long before `fi_endpoint`.
    let wait = peer_timeout()?.unwrap_or(DEFAULT_SERVICE_WAIT);
    let mut matching = Matching::default().await_peers(SERVICE_KEY, wait);
    if let Some(count) = OVERFLOW_BUFFERS.number(1..=512)? {
        matching = matching.overflow_buffers(count);
    }
    if let Some(bytes) = UNEXPECTED_BYTES.number(0..=isize::MAX as usize)? {
        matching = matching.unexpected_limit(bytes);
    }
    Ok(matching)
}
