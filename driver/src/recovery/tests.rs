//! Faults that the simulated card does not have: it will not reset, or it ignores one command.
#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use memmap2::MmapRaw;
use uenic_firmware_iface::admin::{self, Opcode};
use uenic_firmware_iface::queue::ENTRIES_OFFSET;
use uenic_regs::{Bus, boot, control};

use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::Clock;
use crate::pci::Function;
use crate::sim::Fabric;
use crate::{
    Backend, Device, EndpointConfig, Error, Failure, Offload, Options, Request, Result, Transport,
};

/// Once it is wedged, it says that it is resetting, and its firmware runs on.
struct Wedging {
    card: Box<dyn Function>,
    is_wedged: Arc<AtomicBool>,
    clock: Arc<Censor>,
}

/// Takes each `QueryEndpoint` out of the admin queue before time moves.
struct Censor {
    clock: Arc<dyn Clock>,
    admin_block: OnceLock<Arc<MmapRaw>>,
}

impl Clock for Censor {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn is_virtual(&self) -> bool {
        true
    }

    fn sleep(&self, fds: &[BorrowedFd<'_>], deadline: Duration) {
        if let Some(block) = self.admin_block.get().map(|block| block.as_mut_ptr()) {
            // SAFETY: both places are in the block, which starts on a page, and there is one thread.
            unsafe {
                let last = block.cast::<u32>().read().wrapping_sub(1);
                let slot = last as usize % (1 << admin::DEPTH_LOG2);
                let opcode = block.add(ENTRIES_OFFSET + slot * size_of::<admin::Request>()).read();
                if opcode == Opcode::QueryEndpoint as u8 {
                    block.cast::<u32>().write(last);
                }
            }
        }
        self.clock.sleep(fds, deadline);
    }
}

/// The fabric's first card, which does not move to the host.
fn open(fabric: &Fabric, is_wedged: &Arc<AtomicBool>) -> Device {
    let card = fabric.function(0).unwrap();
    let clock = Arc::new(Censor { clock: card.clock(), admin_block: OnceLock::new() });
    let card = Box::new(Wedging { card, is_wedged: Arc::clone(is_wedged), clock });
    let options = Options::default().offload(Offload::On);
    Device::on_function(card, Backend::Simulator, "".into(), &options).unwrap()
}

impl Bus for Wedging {
    fn read32(&self, offset: u32) -> u32 {
        match offset {
            control::STATUS_OFFSET if self.is_wedged.load(SeqCst) => {
                control::STATUS::RESETTING::SET.value
            }
            _ => self.card.read32(offset),
        }
    }

    fn write32(&self, offset: u32, value: u32) {
        let restarts = matches!(offset, control::RESET_OFFSET | boot::REBOOT_OFFSET);
        if !(restarts && self.is_wedged.load(SeqCst)) {
            self.card.write32(offset, value);
        }
    }
}

impl Function for Wedging {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let allocation = self.card.allocate(len_bytes)?;
        self.clock.admin_block.get_or_init(|| Arc::clone(&allocation.0));
        Ok(allocation)
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        self.card.share(pages)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.card.unmap(iova, len_bytes)
    }

    fn lend(&self, memory: Foreign) -> Result<u64> {
        self.card.lend(memory)
    }

    fn take_back(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.card.take_back(iova, len_bytes)
    }

    fn vectors(&self) -> &[OwnedFd] {
        self.card.vectors()
    }

    fn stop_dma(&self) {
        self.card.stop_dma();
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }
}

#[test]
fn a_card_that_will_not_reset_loses_the_bus_before_any_buffer_comes_back() {
    let (fabric, is_wedged) = (Fabric::builder().build().unwrap(), Arc::<AtomicBool>::default());
    let [(device, mut queue, mut endpoint), (peer, _peers_queue, mut peers_endpoint)] =
        [open(&fabric, &is_wedged), fabric.open(1).unwrap()].map(|device| {
            let queue = device.completion_queue(4).unwrap();
            let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
            (device, queue, endpoint)
        });
    let to = peer.address_handle(endpoint.address()).unwrap();
    endpoint.receive(device.buffer(8).unwrap(), 0).unwrap();

    is_wedged.store(true, SeqCst);
    queue.arm().unwrap();
    let mut ended = queue.poll().unwrap().next().unwrap();
    assert_eq!(ended.result, Err(Failure::DeviceFailed));
    let error = queue.poll().unwrap_err().to_string();
    assert!(error.contains("did not come out of reset"), "{error}");
    assert!(fabric.now() < Duration::from_secs(60));

    // The firmware still holds the receive.
    peers_endpoint.post(Request::send(&to, b"gradient"), 0).unwrap();
    fabric.run_for(Duration::from_secs(1));
    ended.buffer.set_len(8);
    assert_eq!(ended.buffer[..], [0; 8]);
}

#[test]
fn a_command_that_is_never_answered_under_a_moving_heartbeat_is_tried_only_so_often() {
    let fabric = Fabric::builder().build().unwrap();
    let device = open(&fabric, &Arc::default());
    let queue = device.completion_queue(4).unwrap();
    let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let Err(Error::DeviceFailed(cause)) = endpoint.state() else { panic!("it was answered") };
    assert!(cause.contains("4 times in a row") && cause.contains("within 10s"), "{cause}");
}
