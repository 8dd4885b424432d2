//! Whoever holds a device, as all of its sessions see it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uenic_regs::pci::MSIX_TABLE_OFFSET;
use uenic_regs::{
    BAR_BYTES, admin, boot, control, doorbell, flash, flash_page, keys, otp, param, port, retained,
};

use super::{RETRY_PAUSE, Welcome};
use crate::nic::{Card, Nic};
use crate::{Backend, Device, Error, Options, Port, Result};

/// A lease that is left unused for this long does not keep a manager from exiting.
const IDLE_LEASE: Duration = Duration::from_secs(5);
const LONGEST_STAY: Duration = Duration::from_secs(600);

pub(crate) struct Owner {
    name: String,
    backend: Backend,
    card: Option<Arc<Card>>,
    pub(crate) is_application: bool,
    /// A view of an application's device, or the one that a manager has started for itself. The
    /// lock also keeps all sessions but one from competing with the application.
    device: Mutex<Option<Device>>,
    /// How a manager starts one.
    options: Options,
    claims: Mutex<Claims>,
    sessions_begun: AtomicU64,
    /// Makes a manager close the device, soon. It must not wait for that.
    vacate: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct Claims {
    lease: Option<Lease>,
    taps: usize,
    is_leaving: bool,
}

struct Lease {
    session: u64,
    /// Who has it, and what for.
    description: String,
    last_use: Instant,
}

/// # The device
impl Owner {
    pub(crate) fn application(device: &Device, card: Option<Arc<Card>>) -> Arc<Self> {
        let (info, mut view) = (device.info(), device.clone());
        view.shared = Arc::new(device.shared.view());
        let owner = Self::new(info.name, info.backend, card, Some(view), Options::default());
        Arc::new(Self { is_application: true, ..owner })
    }

    /// A manager, with either a card or a device on sockets.
    pub(crate) fn new(
        name: String,
        backend: Backend,
        card: Option<Arc<Card>>,
        device: Option<Device>,
        options: Options,
    ) -> Self {
        Self {
            name,
            backend,
            card,
            is_application: false,
            device: Mutex::new(device),
            options,
            claims: Mutex::default(),
            sessions_begun: 0.into(),
            vacate: OnceLock::new(),
        }
    }

    pub(crate) fn welcome(&self) -> Welcome {
        let program = std::fs::read_to_string("/proc/self/comm");
        Welcome {
            name: self.name.clone(),
            backend: self.backend,
            is_application: self.is_application,
            program: program.as_deref().map_or("a program", str::trim_end).into(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn card(&self) -> Result<&Arc<Card>> {
        self.card.as_ref().ok_or_else(|| Error::no_card(&self.name))
    }

    /// Runs `act` on the device, which a manager first starts if it must.
    pub(crate) fn with_device<T>(&self, act: impl FnOnce(&Device) -> Result<T>) -> Result<T> {
        let mut slot = self.device.lock();
        if let (Some(card), false) = (&self.card, self.is_application) {
            // Nobody else watches it, and the card may have rebooted since.
            if let (Some(device), Err(cause)) = (&*slot, card.check()) {
                device.shared.abort(&cause);
            }
            slot.take_if(|device| device.shared.has_failed());
        }
        match &mut *slot {
            Some(device) => act(device),
            vacant => {
                let (card, name) = (self.card()?, self.name.clone());
                // Looking at a card is no reason to restart firmware that has stopped.
                card.await_firmware().map_err(|trouble| trouble.on(&name))?;
                act(vacant.insert(Device::on_card(card, self.backend, name, &self.options)?))
            }
        }
    }

    /// Runs `act` as the only session, without starting a device.
    pub(super) fn in_turn<T>(&self, act: impl FnOnce(Option<&Device>) -> T) -> T {
        act(self.device.lock().as_ref())
    }

    pub(super) fn port(&self) -> Result<Port> {
        match &self.card {
            Some(card) => card.port(),
            None => self.with_device(Device::port),
        }
    }

    pub(super) fn set_port(&self, port: &Port) -> Result<()> {
        self.in_turn(|device| match device {
            Some(device) if self.is_application || !device.shared.has_failed() => {
                device.set_port(port)
            }
            _ => {
                let card = self.card()?;
                card.set_port(port)?;
                // Firmware that no host drives reads its port only as it starts.
                card.reset().map_err(|trouble| trouble.on(&self.name))
            }
        })
    }
}

/// # Registers
impl Owner {
    pub(super) fn read(&self, offset: u32, count: usize) -> Result<Vec<u32>> {
        let card = self.card()?;
        check_range(offset, count)?;
        let mut words = vec![0; count];
        card.function().read_block(offset, &mut words);
        Ok(words)
    }

    pub(super) fn write(
        &self,
        session: u64,
        offset: u32,
        words: &[u32],
        force: bool,
    ) -> Result<()> {
        let card = self.card()?;
        check_range(offset, words.len())?;
        let writes = || (offset..).step_by(size_of::<u32>()).zip(words.iter().copied());
        if self.is_application && !force && writes().any(|(offset, _)| is_the_drivers(offset)) {
            let Welcome { program, .. } = self.welcome();
            return Err(Error::InUse {
                device: self.name.clone(),
                cause: format!(
                    "this would break the application that has the card open ({program}, process {}); nothing was done",
                    std::process::id()
                ),
                remedy: "stop it first, or insist with --force".into(),
            });
        }
        let restart = writes().find_map(|(offset, value)| restart_by(offset, value));
        let device = restart.map(|_| self.device.lock());
        // Held throughout, so that the lease cannot pass on between the check and the write.
        let claims = self.claims.lock();
        if writes().any(|(offset, _)| is_leased(offset)) {
            self.check_lease(&claims, Some(session))?;
        }
        if let Some((cause, device)) = restart.zip(device.as_deref().and_then(Option::as_ref)) {
            device.shared.abort(cause);
        }
        writes().for_each(|(offset, value)| card.function().write32(offset, value));
        Ok(())
    }
}

/// # The lease, and leaving
impl Owner {
    pub(super) fn next_session(&self) -> u64 {
        self.sessions_begun.fetch_add(1, Relaxed)
    }

    /// Notes that a session is at work. Returns `false` if the owner takes no more requests.
    pub(super) fn attend(&self, session: u64) -> bool {
        let mut claims = self.claims.lock();
        if let Some(lease) = claims.lease.as_mut().filter(|lease| lease.session == session) {
            lease.last_use = Instant::now();
        }
        !claims.is_leaving
    }

    /// Fails if anyone but `session` has the lease.
    fn check_lease(&self, claims: &Claims, session: Option<u64>) -> Result<()> {
        match &claims.lease {
            Some(lease) if Some(lease.session) != session => Err(Error::InUse {
                device: self.name.clone(),
                cause: format!("the card is in use by {}", lease.description),
                remedy: "wait for that to end".into(),
            }),
            _ => Ok(()),
        }
    }

    /// Returns `false` if the owner is leaving.
    pub(super) fn take_lease(&self, session: u64, description: String) -> Result<bool> {
        let mut claims = self.claims.lock();
        self.check_lease(&claims, None)?;
        let lease = Lease { session, description, last_use: Instant::now() };
        claims.lease = (!claims.is_leaving).then_some(lease);
        Ok(claims.lease.is_some())
    }

    pub(super) fn return_lease(&self, session: u64) {
        self.claims.lock().lease.take_if(|lease| lease.session == session);
    }

    pub(super) fn count_taps(&self, change: isize) {
        let taps = &mut self.claims.lock().taps;
        *taps = taps.saturating_add_signed(change);
    }

    pub(crate) fn leave_by(&self, vacate: impl Fn() + Send + Sync + 'static) {
        let _ = self.vacate.set(Box::new(vacate));
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.claims.lock().is_leaving
    }

    /// Gives the device up, unless that would cut some work short.
    pub(super) fn leave(&self) -> Result<()> {
        let in_use = |cause: &str| Error::InUse {
            device: self.name.clone(),
            cause: format!("{cause} (process {})", std::process::id()),
            remedy: "stop that first; a capture or a trace can join an application that runs"
                .into(),
        };
        let vacate = self.vacate.get().ok_or_else(|| in_use("an application has it open"))?;
        let mut claims = self.claims.lock();
        self.check_lease(&claims, None)?;
        if claims.taps > 0 {
            return Err(in_use("it is in use by a capture or a trace"));
        }
        claims.is_leaving = true;
        drop(claims);
        vacate();
        Ok(())
    }

    /// Lets another manager finish what it has the lease for, such as a flash.
    pub(crate) fn stay_for_lease(&self) {
        let start = Instant::now();
        loop {
            let mut claims = self.claims.lock();
            let is_at_work =
                claims.lease.as_ref().is_some_and(|l| l.last_use.elapsed() < IDLE_LEASE);
            if !is_at_work || start.elapsed() >= LONGEST_STAY {
                claims.is_leaving = true;
                return;
            }
            drop(claims);
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

fn check_range(offset: u32, words: usize) -> Result<()> {
    let end = u64::from(offset) + 4 * words as u64;
    let is_clear_of_msix = end <= MSIX_TABLE_OFFSET.into() || offset >= retained::OFFSET;
    if offset.is_multiple_of(4) && end <= BAR_BYTES.into() && is_clear_of_msix {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!(
        "there is no register at {offset:#x}: offsets are multiples of 4 below {BAR_BYTES:#x}, and {MSIX_TABLE_OFFSET:#x} to {:#x} is the kernel's",
        retained::OFFSET - 1
    )))
}

/// Whether an application's driver counts on being the only one to write there.
fn is_the_drivers(offset: u32) -> bool {
    matches!(
        offset,
        control::RESET_OFFSET
            | admin::ADDRESS_LOW_OFFSET
            | admin::ADDRESS_HIGH_OFFSET
            | port::MAC_LOW_OFFSET
            ..param::WINDOW_OFFSET | boot::REBOOT_OFFSET | doorbell::RING_OFFSET
    )
}

/// Whether a write there could spoil the work of the lease's holder.
fn is_leased(offset: u32) -> bool {
    matches!(
        offset,
        boot::REBOOT_OFFSET
            | boot::CONFIRM_OFFSET
            | flash::COMMAND_OFFSET
            | otp::VALUE_OFFSET
            | otp::PROGRAM_OFFSET
    ) || (flash_page::OFFSET..flash_page::OFFSET + flash_page::BYTES).contains(&offset)
}

/// What to tell the device, if this write restarts its firmware.
fn restart_by(offset: u32, value: u32) -> Option<&'static str> {
    match offset {
        control::RESET_OFFSET if control::RESET::REQUEST.is_set(value) => {
            Some("the card was reset on an operator's request")
        }
        boot::REBOOT_OFFSET if boot::REBOOT::KEY.read(value) == keys::REBOOT => {
            Some("the card was rebooted on an operator's request")
        }
        _ => None,
    }
}
