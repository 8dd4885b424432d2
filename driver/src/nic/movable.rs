//! An application's card, whose transport can move to the host.
//!
//! The driver's core keeps the same NIC, IOVAs and vectors across the move, so that rings, regions
//! and buffers stay as they are. To it, the move is one more restart of the firmware.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use memmap2::MmapRaw;
use uenic_firmware_iface::{Doorbell, retained};
use uenic_regs::Bus;

use super::{Card, Nic};
use crate::device::Identity;
use crate::device::shared::Shared;
use crate::dma::Foreign;
use crate::fallback::{self, Reach};
use crate::memory::memfd::SharedPages;
use crate::nic::clock::Clock;
use crate::security::Cipher;
use crate::{Device, Hindrance, HostCounters, Options, Port, Result};

pub(crate) struct Movable {
    host: OnceLock<Host>,
    card: Arc<Card>,
    /// `None` if the card only passes frames, so that the recovery image is all that it needs.
    plan: Option<Plan>,
}

/// What a move takes.
struct Plan {
    reach: Arc<Reach>,
    identity: Identity,
    options: Options,
}

struct Host {
    nic: Arc<dyn Nic>,
    reason: String,
}

impl Movable {
    pub(crate) fn for_transport(card: &Arc<Card>, identity: Identity, options: &Options) -> Self {
        let plan = Plan { reach: Arc::default(), identity, options: options.clone() };
        Self { plan: Some(plan), ..Self::for_frames(card) }
    }

    pub(crate) fn for_frames(card: &Arc<Card>) -> Self {
        Self { host: OnceLock::new(), card: Arc::clone(card), plan: None }
    }

    /// Whichever runs the firmware now.
    fn runner(&self) -> &dyn Nic {
        self.host.get().map_or(&*self.card, |host| &*host.nic)
    }

    fn remember(&self, iova: u64, start: *mut u8, len_bytes: usize) {
        if let Some(plan) = &self.plan {
            plan.reach.add(iova, start, len_bytes);
        }
    }

    fn forget(&self, iova: u64) {
        if let Some(plan) = &self.plan {
            plan.reach.remove(iova);
        }
    }

    fn start_host(&self, Plan { reach, identity, options }: &Plan) -> Result<Arc<dyn Nic>> {
        let (frames, seed) = (Arc::new(Self::for_frames(&self.card)), self.card.function().seed());
        let mut on_hold = options.clone();
        on_hold.keeps_peers_on_hold = true;
        let beneath = Device::start(frames, identity.clone(), &on_hold, seed)?;
        fallback::in_place_of_card(beneath, options, Arc::clone(reach))
    }
}

impl Nic for Movable {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let (pages, iova) = self.card.allocate(len_bytes)?;
        self.remember(iova, pages.as_mut_ptr(), len_bytes);
        Ok((pages, iova))
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        let iova = self.card.share(pages)?;
        self.remember(iova, pages.memory.as_mut_ptr(), pages.memory.len());
        Ok(iova)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.forget(iova);
        self.card.unmap(iova, len_bytes)
    }

    fn lend(&self, memory: Foreign) -> Result<Option<u64>> {
        let iova = self.card.lend(memory)?;
        Ok(iova.inspect(|&iova| self.remember(iova, memory.start(), memory.len_bytes())))
    }

    fn take_back(&self, iova: u64, len_bytes: usize) {
        self.forget(iova);
        self.card.take_back(iova, len_bytes);
    }

    fn vectors(&self) -> &[OwnedFd] {
        self.card.vectors()
    }

    fn clock(&self) -> &Arc<dyn Clock> {
        self.card.clock()
    }

    fn start(&self, admin_iova: u64) {
        self.runner().start(admin_iova);
    }

    fn ring(&self, doorbell: Doorbell) {
        match self.host.get() {
            None => self.card.ring(doorbell),
            Some(host) => host.nic.ring(doorbell),
        }
    }

    fn idle(&self) {
        self.runner().idle();
    }

    fn sleep(&self, signal: BorrowedFd<'_>, deadline: Duration) {
        self.runner().sleep(signal, deadline);
    }

    fn hand_over(&self) {
        self.runner().hand_over();
    }

    fn check(&self) -> Result<(), String> {
        self.runner().check()
    }

    fn heartbeat_tells_all(&self) -> bool {
        self.runner().heartbeat_tells_all()
    }

    fn can_restart(&self) -> bool {
        self.runner().can_restart()
    }

    fn restart(&self) -> Result<(), String> {
        self.runner().restart()
    }

    fn note_parameters(&self) {
        self.card.note_parameters();
    }

    fn trial_is_ending(&self) -> bool {
        self.plan.is_some() && self.runner().trial_is_ending()
    }

    fn fall_back(&self, why: &str) -> Result<(), String> {
        if self.host.get().is_some() || self.plan.is_none() && self.card.runs_recovery_image() {
            return Err("the card runs its recovery image already".into());
        }
        self.card.boot_recovery_image()?;
        if let Some(plan) = &self.plan {
            let nic = self.start_host(plan);
            let nic = nic.map_err(|error| format!("the host could not take over: {error}"))?;
            let reason = format!("the host took over on the card's recovery image, because {why}");
            let _ = self.host.set(Host { nic, reason });
        }
        Ok(())
    }

    fn fallback_reason(&self) -> Option<String> {
        self.host.get().map(|host| host.reason.clone())
    }

    fn beneath(&self) -> Option<Arc<Shared>> {
        self.runner().beneath()
    }

    fn stop(&self) {
        self.runner().stop();
    }

    fn registers(&self) -> Option<&dyn Bus> {
        self.card.registers()
    }

    fn cipher(&self) -> Option<&dyn Cipher> {
        self.runner().cipher()
    }

    fn retained(&self) -> Option<Box<retained::Memory>> {
        self.runner().retained()
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        self.card.hindrances()
    }

    fn port(&self) -> Result<Port> {
        self.card.port()
    }

    fn set_port(&self, port: &Port) -> Result<()> {
        self.card.set_port(port)
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        self.runner().count_bus_use(counters);
    }
}
