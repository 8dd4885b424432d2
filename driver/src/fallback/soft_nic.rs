//! The fallback, as the driver's core sees it: one more NIC.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use memmap2::MmapRaw;
use uenic_firmware::Profile;
use uenic_firmware_iface::Doorbell;

use super::engine::Engine;
use super::{Uplink, Wire, memory};
use crate::clock::{Clock, HostTask};
use crate::nic::Nic;
use crate::{Error, HostCounters, Port, Result, lock};

pub(super) struct SoftNic<W: Wire, U> {
    engine: Arc<Engine<W>>,
    uplink: Arc<U>,
    /// The clock runs the engine as it moves, and no thread does.
    is_adopted: bool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl<W: Wire, U: Uplink> SoftNic<W, U> {
    pub(super) fn spawn(
        wire: W,
        uplink: U,
        profile: &Profile,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<dyn Nic>> {
        let (engine, uplink) = (Arc::new(Engine::new(wire, profile, clock)?), Arc::new(uplink));
        let is_adopted = engine.clock.adopt(Arc::downgrade(&engine) as Weak<dyn HostTask>);
        let thread = (!is_adopted).then(|| {
            let (engine, uplink) = (Arc::clone(&engine), Arc::clone(&uplink));
            std::thread::Builder::new()
                .name("uenic-progress".into())
                .spawn(move || engine.stand_by(|| uplink.watch().is_ok()))
        });
        let thread =
            Mutex::new(thread.transpose().map_err(Error::os("start the fallback's thread"))?);
        Ok(Arc::new(Self { engine, uplink, is_adopted, thread }))
    }
}

impl<W: Wire, U> SoftNic<W, U> {
    fn shut_down(&self) {
        self.engine.stop();
        if let Some(thread) = lock(&self.thread).take() {
            // A panic there has been reported, and has stopped the heartbeat.
            let _ = thread.join();
        }
    }
}

impl<W: Wire, U> Drop for SoftNic<W, U> {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl<W: Wire, U: Uplink> Nic for SoftNic<W, U> {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        memory::allocate(len_bytes)
    }

    fn unmap(&self, _iova: u64, _len_bytes: usize) -> Result<()> {
        Ok(())
    }

    fn vectors(&self) -> &[OwnedFd] {
        &self.engine.vectors
    }

    fn clock(&self) -> &Arc<dyn Clock> {
        &self.engine.clock
    }

    fn start(&self, admin_iova: u64) {
        self.engine.set_admin_address(admin_iova);
    }

    fn ring(&self, doorbell: Doorbell) {
        self.engine.ring(doorbell);
    }

    fn idle(&self) {
        if self.is_adopted { self.clock().idle() } else { self.engine.poll() }
    }

    fn sleep(&self, signal: BorrowedFd<'_>, deadline: Duration) {
        if self.is_adopted {
            self.clock().sleep(&[signal], deadline)
        } else {
            self.engine.sleep(signal, deadline)
        }
    }

    fn hand_over(&self) {
        self.engine.hand_over();
    }

    fn check(&self) -> Result<(), String> {
        self.uplink.watch()
    }

    fn heartbeat_tells_all(&self) -> bool {
        false
    }

    fn stop(&self) {
        self.shut_down();
    }

    fn port(&self) -> Result<Port> {
        self.uplink.port()
    }

    fn set_port(&self, port: &Port) -> Result<()> {
        self.uplink.set_port(port)
    }

    fn window_bytes(&self) -> u32 {
        self.uplink.window_bytes()
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        self.uplink.count_bus_use(counters);
    }
}
