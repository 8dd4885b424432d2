//! The fallback, as the driver's core sees it: one more NIC.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use memmap2::MmapRaw;
use uenic_firmware::Profile;
use uenic_firmware_iface::{Doorbell, retained};
use uenic_regs::Bus;

use super::engine::Engine;
use super::{Uplink, Wire, memory};
use crate::device::shared::Shared;
use crate::memory::memfd::SharedPages;
use crate::nic::Nic;
use crate::nic::clock::{Clock, HostTask};
use crate::security::Cipher;
use crate::{Error, Hindrance, HostCounters, Port, Result, lock};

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
            // It catches its own panics.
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

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        Ok(pages.memory.as_mut_ptr().expose_provenance() as u64)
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

    fn counts_doorbells(&self) -> bool {
        W::HOLDS_BACK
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
        if self.engine.has_panicked() {
            return Err("the software fallback panicked, which is a bug in uenic".into());
        }
        self.uplink.watch()
    }

    fn heartbeat_tells_all(&self) -> bool {
        false
    }

    fn stop(&self) {
        self.shut_down();
    }

    fn registers(&self) -> Option<&dyn Bus> {
        self.uplink.registers()
    }

    fn note_parameters(&self) {
        self.uplink.note_parameters();
    }

    fn cipher(&self) -> Option<&dyn Cipher> {
        Some(&*self.engine)
    }

    fn retained(&self) -> Option<Box<retained::Memory>> {
        self.engine.retained()
    }

    fn beneath(&self) -> Option<Arc<Shared>> {
        self.uplink.beneath()
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        self.uplink.hindrances()
    }

    fn port(&self) -> Result<Port> {
        self.uplink.port()
    }

    fn set_port(&self, port: &Port) -> Result<()> {
        self.uplink.set_port(port)
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        self.uplink.count_bus_use(counters);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::os::fd::AsFd;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
    use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, PortSettings};

    use super::*;
    use crate::device::Identity;
    use crate::nic::clock::WallClock;
    use crate::{Backend, Device, EndpointConfig, Failure, Options, Transport};

    /// Carries nothing, and panics once when it is told to.
    struct Fragile {
        news: OwnedFd,
        breaks: Arc<AtomicBool>,
    }

    impl Wire for Fragile {
        const ROUTED: bool = true;

        fn settings(&self) -> PortSettings {
            PortSettings {
                mac: [0; 6],
                ip: std::net::IpAddr::V4(Ipv4Addr::LOCALHOST).into(),
                mtu_bytes: 9000,
                prefix_len: 0,
                gateway: None,
                port_block: None,
            }
        }

        fn news(&self) -> BorrowedFd<'_> {
            self.news.as_fd()
        }

        fn start_receiving(&mut self) {
            assert!(!self.breaks.swap(false, SeqCst), "the test's own panic");
        }

        fn has_frames(&self) -> bool {
            false
        }

        fn peek_frame(&mut self, _head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
            None
        }

        fn frame_from(&mut self, _offset_bytes: usize) -> &[u8] {
            &[]
        }

        fn release_frame(&mut self) {}

        fn transmit(&mut self, _head: &[u8], _payload: memory::Lent, _egress: Egress) {}

        fn flush(&mut self) {}
    }

    impl Uplink for Port {
        fn port(&self) -> Result<Port> {
            Ok(self.clone())
        }

        fn set_port(&self, _port: &Port) -> Result<()> {
            Ok(())
        }

        fn count_bus_use(&self, _counters: &mut HostCounters) {}
    }

    #[test]
    fn a_panic_in_the_background_fails_the_device_and_returns_its_buffers() {
        let breaks = Arc::new(AtomicBool::new(false));
        let news = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let wire = Fragile { news, breaks: Arc::clone(&breaks) };
        let port = Device::open("udp:127.0.0.1:0").unwrap().port().unwrap();
        let nic = SoftNic::spawn(wire, port, &Profile::CARD, WallClock::shared()).unwrap();
        let identity = Identity { name: "".into(), backend: Backend::Udp, fallback_reason: None };
        let device = Device::start(nic, identity, &Options::default(), 1).unwrap();
        let mut queue = device.completion_queue(1).unwrap();
        let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
        endpoint.receive(device.buffer(8).unwrap(), 0).unwrap();

        queue.arm().unwrap();
        breaks.store(true, SeqCst);
        let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
        assert_eq!(poll(&mut [PollFd::new(&queue, PollFlags::IN)], Some(&patience)), Ok(1));
        queue.arm().unwrap();
        assert_eq!(queue.poll().unwrap().next().unwrap().result, Err(Failure::DeviceFailed));
        assert!(queue.poll().unwrap_err().to_string().contains("panicked"));
    }
}
