//! A self-test on simulated cards that are each broken in one way.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use memmap2::MmapRaw;
use rustix::event::{EventfdFlags, eventfd};
use uenic_firmware_iface::Doorbell;
use uenic_regs::{control, doorbell};

use super::*;
use crate::pci::Function;
use crate::sim::Fabric;
use crate::{Backend, Result, lock};

#[derive(Clone, Copy, PartialEq)]
enum Defect {
    StuckBit,
    NeverReady,
    WrongDmaAddress,
    NoInterrupts,
    OnlyAdminDoorbell,
    /// A region's pages are not the ones that the card reaches.
    RegionsElsewhere,
}

struct Broken {
    function: Box<dyn Function>,
    defect: Defect,
    unwired_vectors: Vec<OwnedFd>,
    allocations: Mutex<usize>,
}

impl Bus for Broken {
    fn read32(&self, offset: u32) -> u32 {
        let value = self.function.read32(offset);
        match (self.defect, offset) {
            (Defect::StuckBit, identity::SCRATCH_OFFSET) => value | 1 << 19,
            (Defect::NeverReady, control::STATUS_OFFSET) => {
                value & !control::STATUS::READY::SET.value
            }
            _ => value,
        }
    }

    fn write32(&self, offset: u32, value: u32) {
        let is_admin = value == u32::from(Doorbell::Admin.number());
        match (self.defect, offset) {
            (Defect::WrongDmaAddress, uenic_regs::admin::ADDRESS_HIGH_OFFSET) => {
                self.function.write32(offset, value ^ 0x40)
            }
            (Defect::OnlyAdminDoorbell, doorbell::RING_OFFSET) if !is_admin => {}
            _ => self.function.write32(offset, value),
        }
    }
}

impl Function for Broken {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        /// After three admin blocks, a completion queue and an endpoint's two rings.
        const FIRST_REGION: usize = 7;
        let (memory, iova) = self.function.allocate(len_bytes)?;
        let mut count = lock(&self.allocations);
        *count += 1;
        match (self.defect, *count) {
            (Defect::RegionsElsewhere, FIRST_REGION) => {
                Ok((self.function.allocate(len_bytes)?.0, iova))
            }
            _ => Ok((memory, iova)),
        }
    }

    fn share(&self, pages: &crate::memory::memfd::SharedPages) -> Result<u64> {
        self.function.share(pages)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.function.unmap(iova, len_bytes)
    }

    fn lend(&self, memory: crate::dma::Foreign) -> Result<u64> {
        self.function.lend(memory)
    }

    fn take_back(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.function.take_back(iova, len_bytes)
    }

    fn vectors(&self) -> &[OwnedFd] {
        if self.defect == Defect::NoInterrupts {
            &self.unwired_vectors
        } else {
            self.function.vectors()
        }
    }

    fn stop_dma(&self) {
        self.function.stop_dma();
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.function.clock()
    }
}

#[test]
fn each_defect_fails_its_own_step_after_the_earlier_ones_have_passed() {
    for (defect, step, saying) in [
        (Defect::StuckBit, Check::Registers, "set to 0x00000001, but reads 0x00080001"),
        (Defect::NeverReady, Check::Firmware, "has not become ready"),
        (Defect::WrongDmaAddress, Check::Dma, "IOMMU refused"),
        (Defect::NoInterrupts, Check::Interrupts, "a reply raised no interrupt"),
        (Defect::OnlyAdminDoorbell, Check::Loopback, "61 bytes by srd raised no interrupt"),
        (Defect::RegionsElsewhere, Check::Loopback, "came back changed, from byte 0 on"),
    ] {
        let broken = Broken {
            function: Fabric::builder().build().unwrap().function(0).unwrap(),
            defect,
            unwired_vectors: vec![eventfd(0, EventfdFlags::CLOEXEC).unwrap()],
            allocations: Mutex::new(0),
        };
        let manager =
            Manager::on_function(Box::new(broken), Backend::Simulator, "".into()).unwrap();
        let mut passed = Vec::new();
        let error = manager.selftest(|check| passed.push(check)).unwrap_err();

        assert!(matches!(error, SelftestError::Failed { check, .. } if check == step), "{error}");
        assert!(error.to_string().contains(saying), "{error}");
        assert!(Check::ALL.iter().take_while(|&&check| check != step).eq(&passed));
    }
}
