//! Gives a job's keys to a device's datapath. They pass neither the firmware nor DMA memory.

mod card;
mod keyring;
mod keys;
mod ledger;

use std::path::Path;

pub(crate) use keyring::Keyring;
pub use keys::JobKeys;
use uenic_firmware::wire::data_overhead_bytes;
use uenic_firmware::wire::tss::GROWTH_BYTES;
use uenic_firmware_iface::management;
use uenic_tss::{Full, KeySet};

use crate::device::shared::Kind;
use crate::{Device, Error, Port, Result};

/// The part of a datapath that encrypts, as [`uenic_tss::Domains`] describes it.
pub(crate) trait Cipher {
    /// How many jobs can have keys.
    fn capacity(&self) -> u32;

    fn has_counts(&self) -> bool;

    fn lease(&self, first: u64);

    fn set(&self, job: u32, keys: &KeySet) -> Result<(), Full>;
}

impl Device {
    /// Encrypts all that this device's job sends from now on, and accepts nothing of it in clear.
    /// The first call comes before any endpoint or address handle is made. A later one replaces the
    /// keys, also under traffic.
    ///
    /// Packets are numbered from the time of the first call, so the same key is safe for the next
    /// device with this address only while the host's clock does not go back. A broker's jobs do not
    /// depend on that; their keys are given to `uenic job create`.
    ///
    /// ```
    /// # let file = tempfile::NamedTempFile::new().unwrap();
    /// # std::fs::write(&file, "5a".repeat(32)).unwrap();
    /// let device = uenic::Device::open("udp:127.0.0.1:0")?;
    /// device.set_keys(&uenic::JobKeys::read(file)?)?;
    /// # Ok::<(), uenic::Error>(())
    /// ```
    pub fn set_keys(&self, keys: &JobKeys) -> Result<()> {
        let objects = self.shared.in_use(Kind::Endpoint) + self.shared.in_use(Kind::AddressHandle);
        self.cipher()?;
        if objects > 0 && !self.has_keys(Some(self.job())) {
            return Err(Error::InvalidArgument(
                "a job gets its first keys before it has an endpoint or an address handle; drop those first".into(),
            ));
        }
        self.set_job_keys(self.job(), keys, None)
    }

    /// For a job that has keys already, or no objects. The `ledger` keeps what has been leased.
    pub(crate) fn set_job_keys(
        &self,
        job: u32,
        keys: &JobKeys,
        ledger: Option<&Path>,
    ) -> Result<()> {
        let cipher = self.cipher()?;
        if job == management::JOB {
            return Err(Error::InvalidArgument(format!(
                "job {job} is that of management datagrams, and cannot have keys"
            )));
        }
        check_mtu(&self.port()?, self.info().payload_mtu)?;
        let capacity = cipher.capacity();
        let outcome = self.with_keys(|ring, cipher| ring.set(cipher, job, &keys.0, ledger));
        let outcome = outcome.unwrap_or(Ok(Err(Full)))?;
        self.shared.check();
        self.shared.healthy()?;
        outcome.map_err(|Full| Error::InUse {
            device: self.info().name,
            cause: format!("all of its {capacity} secure domains are in use"),
            remedy: "destroy a job that has keys first".into(),
        })
    }

    /// For a job whose objects have gone.
    pub(crate) fn remove_job_keys(&self, job: u32) {
        self.with_keys(|ring, cipher| ring.remove(cipher, job));
    }

    /// Whether keyed jobs could go on with these settings.
    pub(crate) fn check_mtu_for_keys(&self, port: &Port, payload_mtu: usize) -> Result<()> {
        if self.has_keys(None) { check_mtu(port, payload_mtu) } else { Ok(()) }
    }

    /// Whether `job` has keys; with `None`, whether any has.
    fn has_keys(&self, job: Option<u32>) -> bool {
        self.shared.authority().ownership().is_some_and(|owner| owner.keys.has_keys(job))
    }

    /// No recovery runs meanwhile, so the ring and the datapath stay alike.
    fn with_keys<T>(&self, act: impl FnOnce(&mut Keyring, &dyn Cipher) -> T) -> Option<T> {
        let mut authority = self.shared.authority();
        Some(act(&mut authority.ownership()?.keys, self.shared.nic.cipher()?))
    }

    fn cipher(&self) -> Result<&dyn Cipher> {
        self.shared.check();
        self.shared.healthy()?;
        self.shared.nic.cipher().ok_or_else(|| {
            let name = self.info().name;
            Error::Unsupported(match self.shared.nic.registers() {
                Some(_) => format!(
                    "{name} has no encryption, and a job with keys is never sent in clear; with offload off, the host encrypts for it"
                ),
                None => format!(
                    "{name}: a tenant cannot set its job's keys; give them to `uenic job create` or `uenic job rekey`"
                ),
            })
        })
    }
}

fn check_mtu(port: &Port, payload_mtu: usize) -> Result<()> {
    let needed = payload_mtu + data_overhead_bytes(port.ip.is_ipv6()) + GROWTH_BYTES;
    if needed <= port.mtu.into() {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!(
        "with encryption, a payload MTU of {payload_mtu} needs a link MTU of {needed}, but the link has {}; raise the link's, or lower the payload's",
        port.mtu
    )))
}
