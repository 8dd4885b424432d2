//! The handle through which a test opens cards, breaks things and watches.

use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, thread};

use uenic_hwsim::{CardId, Live, RecordError, TapError, World};

use super::function::SimFunction;
use super::stepped::{Stepped, saturating_ns};
use super::{FabricBuilder, FabricStats, Faults, Packet, PacketKind};
use crate::manage::Manager;
use crate::pci::Function;
use crate::{Backend, Device, Error, Options, Result};

/// A ring starts from one to two times this far below its wrap.
const WRAP_MARGIN: u64 = 12;

/// Simulated cards, numbered from 0, and the network between them. Clones share one fabric.
///
/// A method that takes a card's number and returns no `Result` panics if there is no such card.
///
/// ```
/// # use std::time::Duration;
/// let fabric = uenic::sim::Fabric::builder().seed(7).cards(3).build()?;
/// let device = fabric.open(2)?;
/// assert_eq!(device.port()?.ip, fabric.ip(2));
///
/// // A minute passes at once.
/// fabric.run_for(Duration::from_secs(60));
/// assert!(device.now() >= Duration::from_secs(60));
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone)]
pub struct Fabric {
    shared: Arc<Shared>,
}

struct Shared {
    mode: Mode,
    seed: u64,
    is_owned: Vec<AtomicBool>,
    /// Spares a transport on the host the world's lock when nobody listens.
    is_tracing: AtomicBool,
    starts_rings_near_wraps: AtomicBool,
}

pub(super) enum Mode {
    Stepped(Box<Stepped>),
    Live(Live),
}

/// Marks a card as owned, until it is dropped.
pub(super) struct Claim {
    pub(super) fabric: Fabric,
    pub(super) card: CardId,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.fabric.shared.is_owned[self.card.0].store(false, Ordering::Release);
    }
}

/// # Cards and time
impl Fabric {
    /// Starts describing a fabric.
    pub fn builder() -> FabricBuilder {
        FabricBuilder::default()
    }

    /// Opens a card. It has one owner at a time, and is free again once the device and all that
    /// was made from it have been dropped.
    pub fn open(&self, card: usize) -> Result<Device> {
        self.open_with(card, &Options::default())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(&self, card: usize, options: &Options) -> Result<Device> {
        self.open_as(card, card_name(card), options)
    }

    /// Takes a card to manage it, which needs no firmware. It then has an owner; a card that is
    /// open already is reached with [`Device::manager`].
    #[doc(hidden)]
    pub fn manage(&self, card: usize) -> Result<Manager> {
        Manager::on_function(self.function(card)?, Backend::Simulator, card_name(card))
    }

    /// The card's IP address. Card k starts as 192.0.2.(k+1).
    pub fn ip(&self, card: usize) -> IpAddr {
        self.with_card(card, |world, card| world.ip(card))
    }

    /// Puts another implementation of the card, such as its RTL, in a card's place, and powers it
    /// on. The methods for a card's faults, flash, write-once storage and core do not reach it.
    #[doc(hidden)]
    pub fn replace_card(&self, card: usize, model: impl uenic_hwsim::Model + 'static) {
        self.with_card(card, |world, card| world.replace_card(card, Box::new(model)));
    }

    /// The time since the fabric was built.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(match self.mode() {
            Mode::Stepped(stepped) => stepped.with(|world| world.now_ns()),
            Mode::Live(live) => live.now_ns(),
        })
    }

    /// Lets time pass while the applications do nothing. The cards go on working.
    pub fn run_for(&self, duration: Duration) {
        match self.mode() {
            Mode::Stepped(stepped) => stepped.run_for(duration),
            Mode::Live(_) => thread::sleep(duration),
        }
    }

    /// Joins a [live](FabricBuilder::live) fabric to the TAP interface `name`, which is made if
    /// there is none. Give the interface an address in 192.0.2.0/24 and bring it up, and the
    /// kernel's stack is the cards' neighbour.
    pub fn attach_tap(&self, name: &str) -> Result<()> {
        self.live()?.attach_tap(name).map_err(tap_error)
    }
}

/// # Faults
impl Fabric {
    /// Changes what goes wrong by chance. It fails if a chance is not from 0 to 1.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        self.with(|world| world.set_faults(faults.for_model()))
            .map_err(|error| Error::InvalidArgument(error.to_string()))
    }

    /// Drops each IP packet that is longer than `mtu` and tells nobody, as a switch with a lower
    /// MTU than the cards' does. `None` lifts the limit.
    pub fn set_path_mtu(&self, mtu: Option<u16>) {
        self.with(|world| world.set_path_mtu(mtu));
    }

    /// Drops the next packet of this kind, whoever sends it.
    pub fn drop_next(&self, kind: PacketKind) {
        self.drop_nth(kind, 1);
    }

    /// Drops the `n`th packet of this kind from now on, whoever sends it. Resends count too.
    ///
    /// # Panics
    /// If `n` is 0: the next packet is number 1.
    pub fn drop_nth(&self, kind: PacketKind, n: u64) {
        assert!(n > 0, "packets are counted from 1, so there is no packet 0 to drop");
        self.with(|world| world.drop_nth(kind, n));
    }

    /// Shows `filter` each packet as its sender sent it, and drops those for which it returns
    /// `true`. It replaces the former filter. One that always returns `false` only watches.
    ///
    /// The filter runs inside the simulation, so it must not call the fabric or its devices.
    pub fn drop_if(&self, filter: impl FnMut(&Packet<'_>) -> bool + Send + 'static) {
        self.with(|world| world.drop_if(filter));
    }

    /// Puts an Ethernet frame on the fabric, however malformed. It goes where its first six bytes
    /// say, and meets no fault, scripted drop or filter on the way.
    pub fn inject(&self, frame: &[u8]) {
        self.with(|world| world.inject(frame));
    }

    /// Cuts a card's power. It is silent on the wire, does no DMA, and its registers read as all
    /// ones. A flash operation under way is torn.
    pub fn kill(&self, card: usize) {
        self.with_card(card, World::kill);
    }

    /// Powers a card on afresh. It keeps only its flash and its write-once storage.
    pub fn revive(&self, card: usize) {
        self.with_card(card, World::revive);
    }

    /// Sets how long a card takes to read and to write host memory. At first that is 1 µs and
    /// 0.5 µs. Longer delays widen the races between DMA and everything else.
    #[doc(hidden)]
    pub fn set_dma_delay(&self, card: usize, read: Duration, write: Duration) {
        self.with_card(card, |world, card| {
            world.set_dma_delay(card, saturating_ns(read), saturating_ns(write));
        });
    }
}

/// # Watching
impl Fabric {
    /// What the fabric has carried and lost so far.
    pub fn stats(&self) -> FabricStats {
        self.with(|world| world.stats())
    }

    /// Streams every frame from now on to `sink`, as pcap with the fabric's time in nanoseconds.
    /// Frames appear as they were sent, also those that were then lost. It fails if the file's
    /// header cannot be written; [`finish`](Self::finish) reports later errors.
    pub fn capture(&self, sink: impl Write + Send + 'static) -> Result<()> {
        self.with(|world| world.capture(sink)).map_err(record_error)
    }

    /// Streams to `sink` a line for each send, ACK, NACK and resend of a data packet from now on,
    /// with the time, the card and the reason. [`finish`](Self::finish) reports errors. It cannot
    /// see into a firmware image; `uenic sim copy --trace` can.
    pub fn trace(&self, sink: impl Write + Send + 'static) {
        self.with(|world| world.trace(sink));
        self.shared.is_tracing.store(true, Ordering::Relaxed);
    }

    /// Flushes and closes the capture and the trace, and reports the first write that failed. The
    /// fabric itself goes on.
    pub fn finish(&self) -> Result<()> {
        self.shared.is_tracing.store(false, Ordering::Relaxed);
        self.with(World::finish).map_err(record_error)
    }
}

impl Fabric {
    pub(super) fn new(mode: Mode, seed: u64, cards: usize) -> Self {
        let is_owned = (0..cards).map(|_| AtomicBool::new(false)).collect();
        let (is_tracing, starts_rings_near_wraps) = Default::default();
        Self {
            shared: Arc::new(Shared { mode, seed, is_owned, is_tracing, starts_rings_near_wraps }),
        }
    }

    pub(super) fn start_rings_near_wraps(&self) {
        self.shared.starts_rings_near_wraps.store(true, Ordering::Relaxed);
    }

    pub(super) fn open_as(&self, card: usize, name: String, options: &Options) -> Result<Device> {
        let device = Device::on_function(self.function(card)?, Backend::Simulator, name, options)?;
        if self.shared.starts_rings_near_wraps.load(Ordering::Relaxed) {
            let below = (WRAP_MARGIN + device.random() % WRAP_MARGIN) as u32;
            device.shared.first_index.get_or_init(|| below.wrapping_neg());
        }
        Ok(device)
    }

    /// Takes a card as a bare PCIe function, whatever its firmware does.
    pub(crate) fn function(&self, card: usize) -> Result<Box<dyn Function>> {
        Ok(Box::new(SimFunction::open(self.claim(card)?)?))
    }

    pub(super) fn claim(&self, card: usize) -> Result<Claim> {
        let id = self.card_id(card)?;
        if self.shared.is_owned[card].swap(true, Ordering::Acquire) {
            return Err(Error::InUse {
                device: card_name(card),
                cause: "it already has an owner".into(),
                remedy: "drop that device and all that was made from it, or use another card"
                    .into(),
            });
        }
        Ok(Claim { fabric: self.clone(), card: id })
    }

    pub(super) fn cards(&self) -> usize {
        self.shared.is_owned.len()
    }

    pub(super) fn mode(&self) -> &Mode {
        &self.shared.mode
    }

    pub(super) fn live(&self) -> Result<Live> {
        match self.mode() {
            Mode::Live(live) => Ok(live.clone()),
            Mode::Stepped(_) => Err(Error::Unsupported(
                "this fabric runs in virtual time, which the kernel and other processes cannot \
                 follow; build it with `live()`"
                    .into(),
            )),
        }
    }

    pub(super) fn is_tracing(&self) -> bool {
        self.shared.is_tracing.load(Ordering::Relaxed)
    }

    pub(super) fn with<R>(&self, act: impl FnOnce(&mut World) -> R) -> R {
        match self.mode() {
            Mode::Stepped(stepped) => stepped.with(act),
            Mode::Live(live) => live.with(act),
        }
    }

    pub(super) fn with_card<R>(&self, card: usize, act: impl FnOnce(&mut World, CardId) -> R) -> R {
        let card = self.card_id(card).unwrap_or_else(|error| panic!("{error}"));
        self.with(|world| act(world, card))
    }

    fn card_id(&self, card: usize) -> Result<CardId> {
        let cards = self.cards();
        if card >= cards {
            return Err(Error::NotFound {
                device: card_name(card),
                cause: format!("the fabric's last card is number {}", cards - 1),
                remedy: "build it with more cards".into(),
            });
        }
        Ok(CardId(card))
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric")
            .field("seed", &self.shared.seed)
            .field("cards", &self.shared.is_owned.len())
            .field("live", &matches!(self.mode(), Mode::Live(_)))
            .finish()
    }
}

pub(crate) fn card_name(card: usize) -> String {
    format!("simulated card {card}")
}

fn record_error(RecordError { what, cause }: RecordError) -> Error {
    Error::Os { action: format!("write the {what}"), cause }
}

fn tap_error(error: TapError) -> Error {
    let message = error.to_string();
    let TapError { name, kind, cause, remedy } = error;
    let device = format!("TAP {name}");
    match kind {
        ErrorKind::InvalidInput => Error::InvalidArgument(message),
        ErrorKind::NotFound => Error::NotFound { device, cause, remedy },
        ErrorKind::PermissionDenied => Error::Forbidden { device, cause, remedy },
        _ => Error::Unavailable { device, cause, remedy },
    }
}
