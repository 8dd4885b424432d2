//! Loom's models of the rings. One thread is an application on the whole driver, and the other is the
//! firmware on the fallback's datapath, with no lock between them.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use memmap2::MmapRaw;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, PortSettings};
use uenic_firmware::hosted::Heap;
use uenic_firmware::{Firmware, Instant, Profile};
use uenic_firmware_iface::{Counters, Doorbell};

use super::Wire;
use super::datapath::Inline;
use super::memory::{self, Lent};
use crate::device::Identity;
use crate::memory::memfd::SharedPages;
use crate::nic::Nic;
use crate::nic::clock::Clock;
use crate::ordering::modelled::{explore, race};
use crate::ordering::{note_read, note_write};
use crate::{
    AddressHandle, Backend, Buffer, Completion, CompletionQueue, Device, Endpoint, EndpointConfig,
    HostCounters, Operation, Options, Port, Result, Transport,
};

static PORT: LazyLock<Port> =
    LazyLock::new(|| Device::open("udp:127.0.0.1:0").unwrap().port().unwrap());

/// Each frame that is sent arrives. With `AS_SOCKETS` every batch rings, as it does over UDP.
struct Loop<const AS_SOCKETS: bool> {
    frames: VecDeque<Vec<u8>>,
    vectors: Arc<[OwnedFd]>,
}

impl<const AS_SOCKETS: bool> Wire for Loop<AS_SOCKETS> {
    const HOLDS_BACK: bool = AS_SOCKETS;
    const ROUTED: bool = true;

    fn settings(&self) -> PortSettings {
        let (ip, mtu_bytes) = (PORT.ip.into(), PORT.mtu);
        PortSettings { mac: [0; 6], ip, mtu_bytes, prefix_len: 0, gateway: None, port_block: None }
    }

    fn news(&self) -> BorrowedFd<'_> {
        self.vectors[0].as_fd()
    }

    fn start_receiving(&mut self) {}

    fn has_frames(&self) -> bool {
        !self.frames.is_empty()
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let frame = self.frames.front()?;
        head.iter_mut().zip(frame).for_each(|(to, from)| *to = *from);
        Some(Frame { len_bytes: frame.len(), crc_ok: true, ..Frame::default() })
    }

    fn frame_from(&mut self, offset_bytes: usize) -> &[u8] {
        &self.frames[0][offset_bytes..]
    }

    fn release_frame(&mut self) {
        self.frames.pop_front();
    }

    fn transmit(&mut self, head: &[u8], payload: Lent, _egress: Egress) {
        self.frames.push_back([head, &payload, &[0; 4]].concat());
    }

    fn flush(&mut self) {}
}

/// Seconds pass only in a sleep, as when the device closes, so every run does the same.
#[derive(Default)]
struct Stopped(AtomicU64);

impl Clock for Stopped {
    fn now(&self) -> Duration {
        Duration::from_secs(self.0.load(Relaxed))
    }

    fn sleep(&self, _fds: &[BorrowedFd<'_>], _deadline: Duration) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// A card whose firmware runs at each doorbell, or once it is [`held`](Self::hold), when it is told to.
pub(crate) struct Model<const AS_SOCKETS: bool> {
    firmware: Mutex<(Firmware<Heap>, Inline<Loop<AS_SOCKETS>>)>,
    is_held: AtomicBool,
    /// A lock orders no more than a write to a register does.
    rung: loom::sync::Mutex<Vec<u16>>,
    vectors: Arc<[OwnedFd]>,
    clock: Arc<dyn Clock>,
}

impl<const AS_SOCKETS: bool> Model<AS_SOCKETS> {
    pub(crate) fn new() -> Arc<Self> {
        let vectors: Arc<[_]> = [eventfd(0, EventfdFlags::CLOEXEC).unwrap()].into();
        let (wire, clock) = (
            Loop { frames: VecDeque::new(), vectors: vectors.clone() },
            Arc::new(Stopped::default()),
        );
        let datapath = Inline::new(wire, vectors.clone(), clock.clone());
        let profile = Profile::for_core(256 << 10);
        let firmware = Firmware::new(&mut Heap, &profile, Counters::default(), &datapath);
        let (firmware, rung) = (Mutex::new((firmware, datapath)), loom::sync::Mutex::default());
        Arc::new(Self { firmware, is_held: false.into(), rung, vectors, clock })
    }

    pub(crate) fn hold(&self, is_held: bool) {
        self.is_held.store(is_held, Relaxed);
    }

    pub(crate) fn take_rung(&self) -> Vec<u16> {
        std::mem::take(&mut self.rung.lock().unwrap())
    }

    fn run(&self) {
        self.run_for(self.take_rung());
    }

    fn run_for(&self, mut doorbells: Vec<u16>) {
        let (firmware, datapath) = &mut *self.firmware.try_lock().unwrap();
        datapath.doorbells.append(&mut doorbells);
        while firmware.poll(datapath) == Instant::AT_ONCE || datapath.has_frames() {}
    }
}

impl<const AS_SOCKETS: bool> Nic for Model<AS_SOCKETS> {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        memory::allocate(len_bytes)
    }

    fn share(&self, _pages: &SharedPages) -> Result<u64> {
        unreachable!("a model has one process")
    }

    fn unmap(&self, _iova: u64, _len_bytes: usize) -> Result<()> {
        Ok(())
    }

    fn vectors(&self) -> &[OwnedFd] {
        &self.vectors
    }

    fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    fn start(&self, admin_iova: u64) {
        self.firmware.lock().unwrap().1.admin_address = admin_iova;
    }

    fn ring(&self, doorbell: Doorbell) {
        match self.is_held.load(Relaxed) {
            true => self.rung.lock().unwrap().push(doorbell.number()),
            false => self.run_for(vec![doorbell.number()]),
        }
    }

    fn counts_doorbells(&self) -> bool {
        AS_SOCKETS
    }

    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    fn stop(&self) {}

    fn port(&self) -> Result<Port> {
        Ok(Port { udp_port: uenic_firmware::wire::UDP_PORT, ..PORT.clone() })
    }

    fn set_port(&self, _port: &Port) -> Result<()> {
        Ok(())
    }

    fn count_bus_use(&self, _counters: &mut HostCounters) {}
}

/// Sends datagrams to itself.
struct Application<const AS_SOCKETS: bool = false> {
    card: Arc<Model<AS_SOCKETS>>,
    endpoint: Endpoint,
    queue: CompletionQueue,
    itself: AddressHandle,
    buffers: Vec<Buffer>,
    completed: Vec<Completion>,
}

impl<const AS_SOCKETS: bool> Application<AS_SOCKETS> {
    fn with_receives(count: usize) -> Self {
        let card = Model::new();
        let identity = Identity { name: "".into(), backend: Backend::Udp, fallback_reason: None };
        let device = Device::start(card.clone(), identity, &Options::default(), 1).unwrap();
        let queue = device.completion_queue(4).unwrap();
        let config = EndpointConfig::new(Transport::Uud).depth(2, 2);
        let mut endpoint = device.endpoint(&queue, &config).unwrap();
        let mut buffers = device.buffers(2 + count, 4).unwrap();
        buffers.drain(..count).for_each(|buffer| endpoint.receive(buffer, 0).unwrap());
        let itself = device.address_handle(endpoint.address()).unwrap();
        card.hold(true);
        Self { card, endpoint, queue, itself, buffers, completed: Vec::new() }
    }

    fn send(&mut self) {
        let mut buffer = self.buffers.pop().unwrap();
        note_write(buffer.as_ptr(), buffer.len());
        buffer.copy_from_slice(b"loom");
        self.endpoint.send(&self.itself, buffer, 0).unwrap();
    }

    /// Reads what was received, and overwrites what was sent.
    fn collect(&mut self) -> usize {
        for completion in self.queue.collect() {
            assert_eq!((completion.result, &completion.buffer[..]), (Ok(()), &b"loom"[..]));
            let note =
                if completion.operation == Operation::Receive { note_read } else { note_write };
            note(completion.buffer.as_ptr(), completion.buffer.len());
            self.completed.push(completion);
        }
        self.completed.len()
    }

    /// Does `act` while the firmware serves the doorbells so far, and then has it serve the rest.
    fn beside_the_firmware(&mut self, act: impl FnOnce(&mut Self)) {
        let card = Arc::clone(&self.card);
        race(move || card.run(), || act(self));
        self.card.run();
        self.card.hold(false);
    }
}

#[test]
fn a_send_that_is_posted_while_the_firmware_falls_asleep_is_seen_whole() {
    fn model<const AS_SOCKETS: bool>() {
        let mut application = Application::<AS_SOCKETS>::with_receives(0);
        application.send();
        application.beside_the_firmware(Application::send);
        assert_eq!(application.collect(), 2, "a wake-up was lost");
    }
    explore(model::<false>);
    explore(model::<true>);
}

#[test]
fn a_completion_shows_only_once_its_entry_and_its_buffer_are_the_applications() {
    explore(|| {
        let mut application = <Application>::with_receives(1);
        application.send();
        application.beside_the_firmware(|application| _ = application.collect());
        assert_eq!(application.collect(), 2);
    });
}

#[test]
fn a_completion_that_races_with_arming_wakes_the_sleeper() {
    explore(|| {
        let mut application = <Application>::with_receives(0);
        application.send();
        application.beside_the_firmware(|application| application.queue.arm().unwrap());
        let mut descriptor = [PollFd::new(&application.queue, PollFlags::IN)];
        assert_eq!(poll(&mut descriptor, Some(&Timespec::default())), Ok(1), "a wake-up was lost");
        assert_eq!(application.collect(), 1);
    });
}
