//! A fault that the simulated card does not have: it will not reset.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use memmap2::MmapRaw;
use uenic_regs::{Bus, boot, control};

use crate::clock::Clock;
use crate::dma::Foreign;
use crate::memfd::SharedPages;
use crate::pci::Function;
use crate::sim::Fabric;
use crate::{Backend, Device, EndpointConfig, Failure, Options, Request, Result, Transport};

/// Once it is wedged, it says that it is resetting, and its firmware runs on.
struct Wedging {
    card: Box<dyn Function>,
    is_wedged: Arc<AtomicBool>,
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
        self.card.allocate(len_bytes)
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
        self.card.clock()
    }
}

#[test]
fn a_card_that_will_not_reset_loses_the_bus_before_any_buffer_comes_back() {
    let (fabric, is_wedged) = (Fabric::builder().build().unwrap(), Arc::<AtomicBool>::default());
    let card =
        Box::new(Wedging { card: fabric.function(0).unwrap(), is_wedged: is_wedged.clone() });
    let device = Device::on_function(card, Backend::Simulator, "".into(), &Options::default());
    let [(device, mut queue, mut endpoint), (peer, _peers_queue, mut peers_endpoint)] =
        [device.unwrap(), fabric.open(1).unwrap()].map(|device| {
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
