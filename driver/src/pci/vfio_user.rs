//! A card in another process, through the vfio-user protocol.

mod lender;
mod link;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use memmap2::MmapRaw;
use rustix::io::Errno;
use uenic_regs::Bus;
use uenic_regs::pci::{COMMAND_BUS_MASTER, COMMAND_MEMORY, COMMAND_OFFSET, DEVICE_ID, VENDOR_ID};
use uenic_regs::vfio_user::{
    BAR0_REGION, CONFIG_REGION, DmaMap, DmaUnmap, IrqInfo, MSIX_INDEX, SetIrqs, Version, command,
};
use zerocopy::IntoBytes;

use self::lender::Lender;
use self::link::{Link, LinkError};
use super::iova::IovaSpace;
use super::loans::Loans;
use super::{Function, new_vectors};
use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::{Clock, WallClock};
use crate::{Error, Result, lock};

/// The protocol reports no ranges. These are clear of every platform's MSI window, and within
/// the narrowest IOMMU.
const IOVAS: std::ops::RangeInclusive<u64> = 1 << 32..=(1 << 39) - 1;

/// Few enough that a doorbell does not wait long behind them.
const BLOCK_WORDS: usize = 256;

/// A server that dies, stalls or talks nonsense becomes a card that has left the bus.
pub(crate) struct VfioUser {
    name: String,
    link: Mutex<Link>,
    /// Started by the first loan. It outlasts the link, whose end stops the card.
    lender: Mutex<Option<Lender>>,
    iovas: Mutex<IovaSpace>,
    vectors: Vec<OwnedFd>,
    clock: Arc<dyn Clock>,
}

impl VfioUser {
    pub(crate) fn open(socket: &Path) -> Result<Self> {
        let name = format!("vfio-user:{}", socket.display());
        let mut link = Link::connect(socket).map_err(|errno| connect_error(&name, errno))?;
        let failed = |error| set_up_error(&name, error);

        agree_on_version(&mut link).map_err(failed)?;
        let [vendor, device] = link.read::<[u16; 2]>(CONFIG_REGION, 0).map_err(failed)?;
        let (vendor, device) = (u16::from_le(vendor), u16::from_le(device));
        if (vendor, device) != (VENDOR_ID, DEVICE_ID) {
            return Err(Error::NotFound {
                device: name,
                cause: format!("this is not a uenic card: its PCI id is {vendor:04x}:{device:04x}"),
                remedy: USE_OUR_SERVER.into(),
            });
        }
        let vectors = new_vectors(count_vectors(&mut link).map_err(failed)?)?;
        bind_vectors(&mut link, &vectors).map_err(failed)?;
        write_command(&mut link, COMMAND_MEMORY | COMMAND_BUS_MASTER).map_err(failed)?;

        let iovas = Mutex::new(IovaSpace::new([IOVAS], rustix::param::page_size()));
        let (link, lender) = (Mutex::new(link), Mutex::default());
        Ok(Self { name, link, lender, iovas, vectors, clock: WallClock::shared() })
    }

    fn start_lender(&self) -> Result<Lender> {
        let action = "let the card reach the application's memory";
        let (lender, socket) = Lender::start().map_err(Error::os(action))?;
        let map = DmaMap {
            argsz: size_of::<DmaMap>() as u32,
            flags: DmaMap::READ | DmaMap::WRITE | DmaMap::BY_MESSAGE,
            file_offset: 0,
            iova: Loans::IOVAS.start,
            len_bytes: Loans::SPAN_BYTES,
        };
        let mapped = lock(&self.link).call(command::DMA_MAP, map.as_bytes(), Some(socket.as_fd()));
        mapped.map(|()| lender).map_err(|error| self.dma_error(action.into(), error))
    }

    fn dma_error(&self, action: String, error: LinkError) -> Error {
        match error {
            LinkError::Refused(Errno::NOSPC) => Error::Unavailable {
                device: self.name.clone(),
                cause: "the server's limit on the number of DMA mappings is reached".into(),
                remedy: "drop a region, or cut many buffers from one".into(),
            },
            LinkError::Refused(errno) => Error::os(action)(errno),
            broken => Error::DeviceFailed(format!("{}: {broken}", self.name)),
        }
    }
}

const USE_OUR_SERVER: &str =
    "name a socket that `uenic sim serve DIR` made, such as DIR/card0.sock";

fn connect_error(name: &str, errno: Errno) -> Error {
    let device = name.into();
    let start = "run `uenic sim serve DIR`, which makes DIR/card0.sock".into();
    match errno {
        Errno::NOENT | Errno::NOTDIR => {
            Error::NotFound { device, cause: "there is no such socket".into(), remedy: start }
        }
        Errno::CONNREFUSED => {
            Error::NotFound { device, cause: "no server listens there".into(), remedy: start }
        }
        Errno::ACCESS | Errno::PERM => Error::Forbidden {
            device,
            cause: "this user may not connect to the socket".into(),
            remedy: "run as the server's user, or have it allow you to write to the socket".into(),
        },
        Errno::NAMETOOLONG => Error::InvalidArgument(format!(
            "{name}: a socket's path can have at most 107 bytes; use a shorter or a relative one"
        )),
        // Its queue of connections is full.
        Errno::AGAIN => set_up_error(name, LinkError::Stalled),
        _ => Error::os(format!("connect to {name}"))(errno),
    }
}

fn set_up_error(name: &str, error: LinkError) -> Error {
    let (cause, remedy) = match error {
        LinkError::Refused(Errno::BUSY) => {
            return Error::InUse {
                device: name.into(),
                cause: "the card is in use: it already has an owner".into(),
                remedy: "stop the program that has it open, or use another card".into(),
            };
        }
        LinkError::Stalled | LinkError::Closed => {
            (error.to_string(), "start `uenic sim serve` again")
        }
        LinkError::Refused(_) | LinkError::Nonsense => (error.to_string(), USE_OUR_SERVER),
    };
    Error::Unavailable { device: name.into(), cause, remedy: remedy.into() }
}

fn agree_on_version(link: &mut Link) -> Result<(), LinkError> {
    let proposal = [Version::CURRENT.as_bytes(), Version::DEFAULT_CAPABILITIES].concat();
    let answer: Version = link.call(command::VERSION, &proposal, None)?;
    if answer.major == Version::CURRENT.major { Ok(()) } else { Err(LinkError::Nonsense) }
}

fn count_vectors(link: &mut Link) -> Result<u32, LinkError> {
    let argsz = size_of::<IrqInfo>() as u32;
    let query = IrqInfo { argsz, index: MSIX_INDEX, ..IrqInfo::default() };
    let answer: IrqInfo = link.call(command::IRQ_INFO, query.as_bytes(), None)?;
    if answer.count > 0 { Ok(answer.count) } else { Err(LinkError::Nonsense) }
}

/// One to a message, which is all that a server must accept.
fn bind_vectors(link: &mut Link, vectors: &[OwnedFd]) -> Result<(), LinkError> {
    let argsz = size_of::<SetIrqs>() as u32;
    (0..).zip(vectors).try_for_each(|(start, vector)| {
        let bind = SetIrqs { argsz, flags: SetIrqs::BIND, index: MSIX_INDEX, start, count: 1 };
        link.call(command::SET_IRQS, bind.as_bytes(), Some(vector.as_fd()))
    })
}

fn write_command(link: &mut Link, value: u16) -> Result<(), LinkError> {
    link.write(CONFIG_REGION, COMMAND_OFFSET, &value.to_le_bytes())
}

impl Bus for VfioUser {
    fn read32(&self, offset: u32) -> u32 {
        lock(&self.link).read(BAR0_REGION, offset).map_or(u32::MAX, u32::from_le)
    }

    /// Posted, as on PCIe: it waits for no reply, and a later read flushes it.
    fn write32(&self, offset: u32, value: u32) {
        lock(&self.link).post_write(BAR0_REGION, offset, value.to_le());
    }
}

impl Function for VfioUser {
    fn read_block(&self, offset: u32, words: &mut [u32]) {
        let offsets = (offset..).step_by(BLOCK_WORDS * size_of::<u32>());
        for (block, offset) in words.chunks_mut(BLOCK_WORDS).zip(offsets) {
            match lock(&self.link).read_into(BAR0_REGION, offset, block.as_mut_bytes()) {
                Ok(()) => block.iter_mut().for_each(|word| *word = u32::from_le(*word)),
                Err(_) => block.fill(u32::MAX),
            }
        }
    }

    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let pages = SharedPages::new(len_bytes)?;
        self.share(&pages).map(|iova| (pages.memory, iova))
    }

    fn share(&self, SharedPages { file, memory }: &SharedPages) -> Result<u64> {
        let len_bytes = memory.len();
        let mut iovas = lock(&self.iovas);
        let iova = iovas.reserve(&self.name, len_bytes)?;
        let map = DmaMap {
            argsz: size_of::<DmaMap>() as u32,
            flags: DmaMap::READ | DmaMap::WRITE,
            file_offset: 0,
            iova,
            len_bytes: len_bytes as u64,
        };
        match lock(&self.link).call(command::DMA_MAP, map.as_bytes(), Some(file.as_fd())) {
            Ok(()) => Ok(iova),
            Err(error) => {
                iovas.cancel(iova);
                Err(self.dma_error(format!("map {len_bytes} bytes for DMA"), error))
            }
        }
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        let argsz = size_of::<DmaUnmap>() as u32;
        let unmap = DmaUnmap { argsz, flags: 0, iova, len_bytes: len_bytes as u64 };
        lock(&self.iovas).release(iova, len_bytes, || {
            let unmapped = lock(&self.link).call(command::DMA_UNMAP, unmap.as_bytes(), None);
            unmapped.map_err(|error| self.dma_error("unmap DMA memory".into(), error))
        })
    }

    fn lend(&self, memory: Foreign) -> Result<u64> {
        match &mut *lock(&self.lender) {
            Some(lender) => lender.loans.lend(memory),
            none => none.insert(self.start_lender()?).loans.lend(memory),
        }
    }

    fn take_back(&self, iova: u64, _len_bytes: usize) -> Result<()> {
        lock(&self.lender).iter().for_each(|lender| lender.loans.take_back(iova));
        Ok(())
    }

    fn vectors(&self) -> &[OwnedFd] {
        &self.vectors
    }

    fn stop_dma(&self) {
        let mut link = lock(&self.link);
        if write_command(&mut link, COMMAND_MEMORY).is_err() {
            // A server drops the mappings of a client that has left.
            link.hang_up(LinkError::Closed);
        }
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }
}
