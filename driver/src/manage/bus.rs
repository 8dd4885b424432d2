//! A card's registers and its lease, through a manager.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use uenic_regs::{Bus, control};

use super::Manager;
use crate::control::{MAX_WRITE_WORDS, Request};
use crate::nic::status;
use crate::update::{Order, Outcome};
use crate::{Error, Result, lock};

/// Long enough for another manager's query, and far too short for its flash.
const LEASE_TIMEOUT: Duration = Duration::from_secs(2);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(3);
const LEASE_POLL: Duration = Duration::from_millis(10);

/// The card's BAR. After an access has failed, reads give all ones and writes are dropped, until
/// [`check`](Self::check) has reported why.
#[derive(Clone)]
pub(crate) struct CardBus {
    manager: Manager,
    failure: Arc<Mutex<Option<Error>>>,
}

/// The sole right to use the flash, the write-once storage and the `boot` registers.
pub(crate) struct Lease(Manager);

impl Manager {
    /// Reads the register at `offset` in the card's BAR.
    pub fn read_register(&self, offset: u32) -> Result<u32> {
        let mut word = [0];
        self.read_registers(offset, &mut word)?;
        Ok(word[0])
    }

    /// Reads the registers from `offset` on. A card that has gone gives an error.
    pub fn read_registers(&self, offset: u32, words: &mut [u32]) -> Result<()> {
        self.read_words(offset, words)?;
        if words.contains(&u32::MAX) { self.card()?.check() } else { Ok(()) }
    }

    /// Writes a register. A write that would disturb an application that owns the card takes `force`.
    pub fn write_register(&self, offset: u32, value: u32, force: bool) -> Result<()> {
        self.call(&Request::Write { offset, words: vec![value], force })?;
        self.card()?.check()
    }

    /// Restarts the card's firmware, and waits until that is ready. If an application owns the
    /// card, this takes `force`, and is to the application like a crash of the firmware.
    pub fn reset(&self, force: bool) -> Result<()> {
        let card = self.card()?;
        self.write_register(control::RESET_OFFSET, control::RESET::REQUEST::SET.value, force)?;
        card.wait_until_booted()?;
        let is_ready = status::read(&card).is_ok_and(|now| now.is_set(control::STATUS::READY));
        let trouble = (!is_ready).then(|| status::why_stopped(&card));
        card.check()?;
        trouble.map_or(Ok(()), |trouble| Err(trouble.on(&self.0.name)))
    }

    /// Has the card's owner reboot it. Returns once the boot ROM has done its work.
    pub(crate) fn reboot(&self, order: Order) -> Result<Outcome> {
        self.get(&Request::Reboot(order))
    }

    pub(crate) fn card(&self) -> Result<CardBus> {
        self.refuse_tenant("reach the card's registers or flash")?;
        match self.is_card() {
            true => Ok(CardBus { manager: self.clone(), failure: Arc::default() }),
            false => Err(Error::no_card(&self.0.name)),
        }
    }

    /// Takes the lease, which ends at the latest with this process. Others are told `purpose`.
    /// It cannot be taken twice, even by one manager.
    pub(crate) fn lease(&self, purpose: &str) -> Result<Lease> {
        let (clock, request) = (self.clock(), Request::TakeLease { purpose: purpose.into() });
        let deadline = clock.now() + LEASE_TIMEOUT;
        loop {
            let now = clock.now();
            match self.call(&request) {
                Err(Error::InUse { .. }) if now < deadline => clock.sleep(&[], now + LEASE_POLL),
                answer => return answer.map(|_| Lease(self.clone())),
            }
        }
    }

    fn read_words(&self, offset: u32, words: &mut [u32]) -> Result<()> {
        let count = words.len().try_into().unwrap_or(u32::MAX);
        self.unpack(&self.call(&Request::Read { offset, words: count })?.bytes, words)
    }

    pub(super) fn unpack(&self, bytes: &[u8], words: &mut [u32]) -> Result<()> {
        if bytes.len() != size_of_val(words) {
            return Err(self.nonsense());
        }
        for (word, &bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
            *word = u32::from_le_bytes(bytes);
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If the owner cannot be told, the lease has gone with the connection.
        let _ = self.0.call(&Request::ReturnLease);
    }
}

impl CardBus {
    pub(crate) fn read_block(&self, offset: u32, words: &mut [u32]) {
        if !self.attempt(|| self.manager.read_words(offset, words)) {
            words.fill(u32::MAX);
        }
    }

    pub(crate) fn write_block(&self, offset: u32, words: &[u32]) {
        let offsets = (offset..).step_by(MAX_WRITE_WORDS * size_of::<u32>());
        for (words, offset) in words.chunks(MAX_WRITE_WORDS).zip(offsets) {
            self.write(offset, words);
        }
    }

    /// Fails if an access has failed since the last call, or if the card has gone.
    pub(crate) fn check(&self) -> Result<()> {
        let status = status::read(self);
        self.report(status.map(drop))
    }

    /// Waits until the firmware is ready, or the card has stopped and will stay so.
    pub(crate) fn wait_until_booted(&self) -> Result<()> {
        self.report(status::await_boot(self, &**self.manager.clock()).map(drop))
    }

    /// Gives a reset or a boot that is under way a moment to end.
    pub(super) fn settle(&self) -> Result<()> {
        self.report(status::settle(self, &**self.manager.clock(), SETTLE_TIMEOUT).map(drop))
    }

    /// A failed access explains whatever was seen after it.
    fn report(&self, seen: Result<(), status::Trouble>) -> Result<()> {
        match lock(&self.failure).take() {
            Some(error) => Err(error),
            None => seen.map_err(|trouble| trouble.on(&self.manager.0.name)),
        }
    }

    fn write(&self, offset: u32, words: &[u32]) {
        let request = Request::Write { offset, words: words.into(), force: false };
        self.attempt(|| self.manager.call(&request).map(drop));
    }

    fn attempt(&self, access: impl FnOnce() -> Result<()>) -> bool {
        let mut failure = lock(&self.failure);
        if failure.is_none() {
            *failure = access().err();
        }
        failure.is_none()
    }
}

impl Bus for CardBus {
    fn read32(&self, offset: u32) -> u32 {
        let mut word = [0];
        self.read_block(offset, &mut word);
        word[0]
    }

    fn write32(&self, offset: u32, value: u32) {
        self.write(offset, &[value]);
    }
}
