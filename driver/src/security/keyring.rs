//! The keys that a device has been given, for the datapath that a restart leaves without them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use uenic_tss::{Full, KeySet};

use super::{Cipher, ledger};
use crate::nic::Nic;
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Keyring {
    jobs: BTreeMap<u32, KeySet>,
    ledger: Option<PathBuf>,
    /// The first number of the last lease, and when it was taken.
    lease: Option<(u64, Instant)>,
    /// The ledger could not be written, so the datapath sends nothing encrypted.
    lacks_lease: bool,
}

impl Keyring {
    pub(super) fn has_keys(&self, job: Option<u32>) -> bool {
        job.map_or(!self.jobs.is_empty(), |job| self.jobs.contains_key(&job))
    }

    pub(super) fn set(
        &mut self,
        cipher: &dyn Cipher,
        job: u32,
        keys: &KeySet,
        ledger: Option<&Path>,
    ) -> Result<Result<(), Full>> {
        self.ledger = ledger.map(Path::to_owned);
        if !cipher.has_counts() {
            self.renew_lease(cipher)?;
        }
        // A card that has gone reads as full, so the count decides.
        if !self.jobs.contains_key(&job) && self.jobs.len() >= cipher.capacity() as usize {
            return Ok(Err(Full));
        }
        let _ = cipher.set(job, keys);
        self.jobs.insert(job, keys.clone());
        Ok(Ok(()))
    }

    pub(super) fn remove(&mut self, cipher: &dyn Cipher, job: u32) {
        self.jobs.remove(&job);
        // Ending a domain needs no room.
        let _ = cipher.set(job, &KeySet::default());
    }

    /// Gives a fresh datapath every key, and numbers that no packet has had.
    pub(crate) fn restore(&mut self, nic: &dyn Nic) -> Result<()> {
        if self.jobs.is_empty() {
            return Ok(());
        }
        let lack = || Error::Unsupported("the datapath has no room for the jobs' keys".into());
        let cipher = nic.cipher().ok_or_else(lack)?;
        // Jobs without keys need not suffer for a full disk.
        self.lacks_lease = self.renew_lease(cipher).is_err();
        self.jobs.iter().try_for_each(|(&job, keys)| cipher.set(job, keys).map_err(|Full| lack()))
    }

    /// Tries again for a lease that a restart could not get.
    pub(crate) fn mend_lease(&mut self, nic: &dyn Nic) {
        if self.lacks_lease
            && let Some(cipher) = nic.cipher()
        {
            self.lacks_lease = self.renew_lease(cipher).is_err();
        }
    }

    fn renew_lease(&mut self, cipher: &dyn Cipher) -> Result<()> {
        // The last lease has used less than a number in each nanosecond, whatever the time of day says.
        let used_up_to = self.lease.map_or(0, |(first, taken_at)| {
            first.saturating_add(taken_at.elapsed().as_nanos().try_into().unwrap_or(u64::MAX))
        });
        let first = ledger::take_lease(self.ledger.as_deref(), used_up_to)?;
        self.lease = Some((first, Instant::now()));
        cipher.lease(first);
        Ok(())
    }
}
