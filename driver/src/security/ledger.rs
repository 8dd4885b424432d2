//! Where a device starts to number its encrypted packets. A number is part of the IV, so none may
//! be used twice from one address, whatever has been reset or restarted in between.
//!
//! A lease starts at the time of day in nanoseconds. No device sends a packet in each nanosecond,
//! so it lies beyond all earlier numbers unless the clock has gone back. A ledger covers that too:
//! it records the end of a lease before its first number is used.

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use uenic_tss::LEASED_COUNTS;

use crate::policy::Store;
use crate::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ledger {
    first_unused: u64,
}

/// The first number of a new lease, which is at least `least`.
pub(super) fn take_lease(ledger: Option<&Path>, least: u64) -> Result<u64> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let now_ns = u64::try_from(now.as_nanos()).unwrap_or(u64::MAX).max(least);
    ledger.map_or(Ok(now_ns), |path| record_lease(path, now_ns))
}

fn record_lease(path: &Path, now_ns: u64) -> Result<u64> {
    let store = Store(path.into());
    let _lock = store.lock()?;
    let first = store.load::<Ledger>()?.first_unused.max(now_ns);
    let first_unused = first.checked_add(LEASED_COUNTS).ok_or_else(|| Error::Unavailable {
        device: path.display().to_string(),
        cause: "the numbers for encrypted packets are used up".into(),
        remedy: "give every job a key that it has never had, and only then remove this file".into(),
    })?;
    store.save(&Ledger { first_unused })?;
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_never_overlap_wherever_the_clock_goes() {
        let folder = tempfile::tempdir().unwrap();
        let (path, start) = (folder.path().join("ledger"), 9 * LEASED_COUNTS);
        let leases =
            [start, start, 0, 3 * start].map(|now_ns| record_lease(&path, now_ns).unwrap());
        assert_eq!(leases, [start, start + LEASED_COUNTS, start + 2 * LEASED_COUNTS, 3 * start]);
    }

    #[test]
    fn no_lease_is_given_that_could_not_be_recorded() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        assert!(record_lease(&path, u64::MAX - 1).unwrap_err().to_string().contains("used up"));
        std::fs::write(&path, "{").unwrap();
        assert!(record_lease(&path, 1).unwrap_err().to_string().contains("damaged"));
        assert!(record_lease(&path.join("below a file"), 1).is_err());
    }

    #[test]
    fn a_ledger_of_version_1_is_carried_on_and_a_newer_one_is_refused_by_name() {
        let (folder, sample) =
            (tempfile::tempdir().unwrap(), crate::samples::read("leases-1.json"));
        let path = folder.path().join("ledger");
        // This gives the file a mode that is believed, whatever the umask.
        record_lease(&path, 0).unwrap();
        std::fs::write(&path, &sample).unwrap();
        assert_eq!(record_lease(&path, 0).unwrap(), 1_800_000_000_000_000_000);
        std::fs::write(&path, sample.replace(r#""version": 1"#, r#""version": 2"#)).unwrap();
        assert!(record_lease(&path, 0).unwrap_err().to_string().contains("has version 2"));
    }
}
