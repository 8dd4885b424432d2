//! Bringing a card up step by step, so that a fault in a new board is named.

use std::fmt;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use uenic_firmware_iface::admin::{self, QueryDevice};
use uenic_regs::{Bus, Readable, Registers, Writeable, identity, port};

use super::Manager;
use crate::completion::signal::Signal;
use crate::device::admin::AdminQueue;
use crate::nic::clock::Clock;
use crate::nic::status::{self, Trouble};
use crate::nic::{Card, Nic};
use crate::{Device, EndpointConfig, Error, Offload, Operation, Options, Transport};

const PATIENCE: Duration = Duration::from_secs(10);
/// For a port that has none yet. Nothing that carries them leaves the card.
const SPARE_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SPARE_MAC_HIGH: u32 = 0x0200;
const PAYLOAD_MTU: usize = 1024;
/// Each message's transport, its length, and how far it starts from a word's boundary.
const MESSAGES: [(Transport, usize, usize); 2] =
    [(Transport::Srd, 61, 1), (Transport::Rud, 2 * PAYLOAD_MTU + 3, 2)];

/// One step of a self-test. Each relies only on those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// Each bit of a register holds both values, and a read-only one ignores writes.
    Registers,
    /// After a reset, the firmware becomes ready.
    Firmware,
    /// The card reads a command from host memory, and writes its reply there.
    Dma,
    /// That reply raises an interrupt.
    Interrupts,
    /// Messages to the card's own address come back intact, and raise their queue's interrupt.
    Loopback,
}

impl Check {
    /// Each of them, in the order in which they run.
    pub const ALL: &[Self] =
        &[Self::Registers, Self::Firmware, Self::Dma, Self::Interrupts, Self::Loopback];

    fn remedy(self) -> &'static str {
        match self {
            Self::Registers => "check the PCIe link, and the BAR's data path in the bitstream",
            Self::Firmware => "see `uenic health` and `uenic log`",
            Self::Dma => "check the DMA engine, and look for IOMMU faults in the kernel's log",
            Self::Interrupts => "check the PCIe shell's MSI-X table, and interrupt remapping",
            Self::Loopback => "check the packet buffers and the CRC, and see `uenic stats`",
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Registers => "registers",
            Self::Firmware => "firmware",
            Self::Dma => "dma",
            Self::Interrupts => "interrupts",
            Self::Loopback => "loopback",
        })
    }
}

/// Why a self-test did not pass.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SelftestError {
    /// The card could not be had.
    #[error(transparent)]
    NotRun(#[from] Error),
    /// The card failed a step. The later ones were not tried.
    #[error("the self-test failed at its {check} step: {cause}; {}", check.remedy())]
    Failed {
        /// Which.
        check: Check,
        /// What was seen.
        cause: String,
    },
}

/// What went wrong in a step.
struct Fault(String);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::DeviceFailed(cause) => cause,
            other => other.to_string(),
        })
    }
}

impl From<Trouble> for Fault {
    fn from(trouble: Trouble) -> Self {
        Self(trouble.cause)
    }
}

impl Manager {
    /// Tests a card that no application owns, and tells `passed` of each step as it passes.
    /// `passed` must not use the manager. The test resets the card, and sends nothing on the wire.
    pub fn selftest(&self, mut passed: impl FnMut(Check)) -> Result<(), SelftestError> {
        self.card()?;
        let owner = self.0.own()?;
        let _lease = self.lease("a self-test")?;
        let mut step = |check, outcome: Result<(), Fault>| {
            outcome.map_err(|Fault(cause)| SelftestError::Failed { check, cause })?;
            passed(check);
            Ok(())
        };
        owner.with_bare_card(|card| {
            step(Check::Registers, registers(card))?;
            step(Check::Firmware, card.restart().map_err(Fault::from))?;
            step(Check::Dma, with_admin_queue(card, |queue| query(card, queue)))?;
            step(Check::Interrupts, with_admin_queue(card, |queue| interrupts(card, queue)))?;
            step(Check::Loopback, with_addresses(card, || self.loop_back(card)))
        })?
    }

    fn loop_back(&self, card: &Arc<Card>) -> Result<(), Fault> {
        let options = Options::default().offload(Offload::On).payload_mtu(PAYLOAD_MTU);
        let device = Device::on_card(card, self.backend(), self.name(), &options)?;
        MESSAGES.into_iter().try_for_each(|message| echo(&device, message))
    }
}

fn registers(card: &Card) -> Result<(), Fault> {
    let identity = Registers::new(card).identity();
    for pattern in (0..u32::BITS).flat_map(|bit| [1 << bit, !(1 << bit)]) {
        identity.scratch().set(pattern);
        // In between, so that a bus that only remembers its last value does not pass.
        card.write32(identity::MAGIC_OFFSET, !pattern);
        let (magic, scratch) = (identity.magic().get(), identity.scratch().get());
        if (magic, scratch) != (identity::MAGIC_RESET, pattern) {
            status::read(card)?;
            return Err(Fault(match scratch == pattern {
                true => format!("identity.magic changed to {magic:#010x}"),
                false => format!(
                    "identity.scratch was set to {pattern:#010x}, but reads {scratch:#010x}"
                ),
            }));
        }
    }
    identity.scratch().set(identity::SCRATCH_RESET);
    Ok(())
}

fn with_admin_queue(
    card: &Arc<Card>,
    test: impl FnOnce(&mut AdminQueue) -> Result<(), Fault>,
) -> Result<(), Fault> {
    card.await_firmware()?;
    let mut queue = AdminQueue::start(&(Arc::clone(card) as Arc<dyn Nic>))?;
    let outcome = test(&mut queue);
    // Before the queue's memory goes.
    card.stop();
    outcome
}

/// The queue looks for its reply every so often, so this works without interrupts.
fn query(card: &Card, queue: &mut AdminQueue) -> Result<(), Fault> {
    let answer = queue.run(card, &QueryDevice {}).map_err(Fault)?;
    answer.map(drop).map_err(|status| Fault(format!("a command arrived damaged, as {status:?}")))
}

fn interrupts(card: &Card, queue: &mut AdminQueue) -> Result<(), Fault> {
    let signal = Signal::new(&card.vectors()[usize::from(admin::VECTOR)])?;
    signal.clear();
    query(card, queue)?;
    await_interrupt(&**card.clock(), signal.as_fd(), "a reply")
}

fn await_interrupt(clock: &dyn Clock, signal: BorrowedFd<'_>, cause: &str) -> Result<(), Fault> {
    let deadline = clock.now() + PATIENCE;
    loop {
        let is_late = clock.now() >= deadline;
        let watched = &mut [PollFd::from_borrowed_fd(signal, PollFlags::IN)];
        if rustix::event::poll(watched, Some(&Timespec::default())) == Ok(1) {
            return Ok(());
        }
        if is_late {
            return Err(Fault(format!("{cause} raised no interrupt within {PATIENCE:?}")));
        }
        clock.sleep(&[signal], deadline);
    }
}

/// Lends a new card the addresses that it lacks.
fn with_addresses(card: &Card, test: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    let spares = [(port::IPV4_OFFSET, SPARE_IP.into()), (port::MAC_HIGH_OFFSET, SPARE_MAC_HIGH)];
    let lent: Vec<_> = spares.into_iter().filter(|&(offset, _)| card.read32(offset) == 0).collect();
    lent.iter().for_each(|&(offset, value)| card.write32(offset, value));
    let outcome = test();
    lent.iter().for_each(|&(offset, _)| card.write32(offset, 0));
    // The firmware reads its port again as it restarts.
    outcome.and(card.reset().map_err(Fault::from))
}

fn echo(device: &Device, (transport, len, skew): (Transport, usize, usize)) -> Result<(), Fault> {
    let mut queue = device.completion_queue(2)?;
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(transport).depth(1, 1))?;
    let own_address = device.address_handle(endpoint.address())?;
    let pattern: Vec<u8> = (0..len).map(|index| (index % 251 + 1) as u8).collect();
    let mut region = device.region(skew + 2 * len)?;
    let (_, mut message, room) = (region.cut(skew)?, region.cut(len)?, region.cut(len)?);
    message.copy_from_slice(&pattern);

    let what = format!("a message of {len} bytes by {transport}");
    queue.arm()?;
    endpoint.receive(room, 0).map_err(Error::from)?;
    endpoint.send(&own_address, message, 0).map_err(Error::from)?;
    let interrupt = await_interrupt(&**device.shared.nic.clock(), queue.as_fd(), &what);
    device.shared.check();
    device.shared.healthy()?;
    interrupt?;
    for _ in [Operation::Send, Operation::Receive] {
        let Some(completion) = queue.wait(PATIENCE)?.next() else {
            return Err(Fault(format!("{what} did not complete within {PATIENCE:?}")));
        };
        // Its cause says more than the completion would.
        device.shared.healthy()?;
        completion.result.map_err(|failure| Fault(format!("{what} failed: {failure}")))?;
        if completion.buffer[..] != pattern {
            let intact = completion.buffer.iter().zip(&pattern).take_while(|(a, b)| a == b).count();
            return Err(Fault(format!("{what} came back changed, from byte {intact} on")));
        }
    }
    Ok(())
}

#[cfg(all(test, feature = "sim"))]
mod tests;
