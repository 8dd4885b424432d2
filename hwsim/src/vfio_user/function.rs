//! The card as one client sees it: what each vfio-user request does.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use uenic_regs::pci::{COMMAND_BUS_MASTER, COMMAND_MEMORY};
use uenic_regs::vfio_user::{
    BAR0_REGION, CONFIG_REGION, DeviceInfo, DmaMap, DmaUnmap, IRQ_INDEXES, IrqInfo, MSIX_INDEX,
    REGIONS, RegionAccess, RegionInfo, SetIrqs, command,
};
use zerocopy::{FromBytes, IntoBytes};

use super::config::{CONFIG_BYTES, ConfigSpace};
use super::memory::ClientMemory;
use super::messages::MessageMemory;
use crate::{BAR_BYTES, CardId, Live, MapError, VECTORS};

/// The body of a reply, or why there is none.
type Outcome = Result<Vec<u8>, Errno>;

/// Dropping it leaves nothing of the client on the card.
pub(super) struct Function {
    live: Live,
    card: CardId,
    config: ConfigSpace,
    memory: ClientMemory,
}

impl Function {
    pub(super) fn new(live: Live, card: CardId) -> Self {
        Self { live, card, config: ConfigSpace::new(), memory: ClientMemory::default() }
    }

    pub(super) fn serve(&mut self, command: u16, body: &[u8], fds: Vec<OwnedFd>) -> Outcome {
        match command {
            command::DMA_MAP => self.map(parse(body)?, fds),
            command::DMA_UNMAP => self.unmap(parse(body)?),
            command::DEVICE_INFO => Ok(device_info()),
            command::REGION_INFO => region_info(parse(body)?),
            command::IRQ_INFO => irq_info(parse(body)?),
            command::SET_IRQS => self.set_irqs(parse(body)?, fds),
            command::REGION_READ => self.read(parse(body)?),
            command::REGION_WRITE => self.write(parse(body)?, &body[size_of::<RegionAccess>()..]),
            command::RESET => {
                self.reset();
                Ok(Vec::new())
            }
            _ => Err(Errno::NOTSUP),
        }
    }

    fn map(&mut self, map: DmaMap, fds: Vec<OwnedFd>) -> Outcome {
        // QEMU announces ROM and other devices' BARs so. The card faults if it goes there.
        if fds.is_empty() {
            return Ok(Vec::new());
        }
        let [file] = fds.try_into().map_err(|_| Errno::INVAL)?;
        let offset = usize::try_from(map.file_offset).map_err(|_| Errno::INVAL)?;
        let len = usize::try_from(map.len_bytes).map_err(|_| Errno::INVAL)?;
        let mapped = if map.flags & DmaMap::BY_MESSAGE != 0 {
            rustix::net::sockopt::socket_type(&file)?;
            let memory = Arc::new(MessageMemory::new(file));
            self.live.with(|world| world.map_indirect(self.card, map.iova, len, memory))
        } else {
            let memory = self.memory.map(&file, offset.checked_add(len).ok_or(Errno::INVAL)?)?;
            let writable = map.flags & DmaMap::WRITE != 0;
            self.live.with(|world| world.map(self.card, map.iova, memory, offset, len, writable))
        };
        match mapped {
            Ok(()) => Ok(Vec::new()),
            Err(MapError::BadRange) => Err(Errno::INVAL),
            Err(MapError::Overlap { .. }) => Err(Errno::EXIST),
            Err(MapError::Full) => Err(Errno::NOSPC),
        }
    }

    /// QEMU unmaps huge ranges that it never mapped, so a range need not match anything.
    fn unmap(&self, unmap: DmaUnmap) -> Outcome {
        match unmap.flags {
            0 => self.live.with(|world| world.unmap(self.card, unmap.iova, unmap.len_bytes)),
            DmaUnmap::ALL => self.unmap_all(),
            _ => return Err(Errno::NOTSUP),
        }
        Ok(unmap.as_bytes().into())
    }

    fn unmap_all(&self) {
        self.live.with(|world| {
            // No one length reaches from the first address to the last.
            world.unmap(self.card, 0, u64::MAX);
            world.unmap(self.card, u64::MAX, 1);
        });
    }

    fn set_irqs(&self, set: SetIrqs, fds: Vec<OwnedFd>) -> Outcome {
        let end = set.start.checked_add(set.count);
        let end = end.filter(|&end| set.index < IRQ_INDEXES && end <= vector_count(set.index));
        let vectors = set.start..end.ok_or(Errno::INVAL)?;
        match set.flags {
            SetIrqs::DISABLE if vectors.is_empty() => {
                self.bind(0..vector_count(set.index), Vec::new());
            }
            SetIrqs::BIND if fds.is_empty() || fds.len() == vectors.len() => {
                self.bind(vectors, fds)
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(Vec::new())
    }

    /// Vectors beyond the last of `fds` are unbound.
    fn bind(&self, vectors: std::ops::Range<u32>, fds: Vec<OwnedFd>) {
        let mut fds = fds.into_iter();
        self.live.with(|world| {
            vectors.for_each(|vector| world.set_vector(self.card, vector as u16, fds.next()));
        });
    }

    /// The client keeps the MSI-X table and its masks, so those parts of the BAR read as zero.
    fn read(&self, access: RegionAccess) -> Outcome {
        let (offset, len) = check_access(access)?;
        let mut reply = access.as_bytes().to_vec();
        if access.region == CONFIG_REGION {
            reply.extend(self.config.read(offset, len));
        } else if self.config.is_enabled(COMMAND_MEMORY) {
            let word = |offset| self.live.with(|world| world.read32(self.card, offset as u32));
            reply.extend((offset..offset + len).step_by(4).map(word).flat_map(u32::to_le_bytes));
        } else {
            reply.resize(reply.len() + len, 0xFF);
        }
        Ok(reply)
    }

    fn write(&mut self, access: RegionAccess, data: &[u8]) -> Outcome {
        let (offset, len) = check_access(access)?;
        if data.len() != len {
            return Err(Errno::INVAL);
        }
        if access.region == CONFIG_REGION {
            self.config.write(offset, data);
            if self.config.wants_reset() {
                self.reset();
            } else {
                let is_master = self.config.is_enabled(COMMAND_BUS_MASTER);
                self.live.with(|world| world.set_bus_master(self.card, is_master));
            }
        } else if self.config.is_enabled(COMMAND_MEMORY) {
            for (offset, &word) in (offset as u32..).step_by(4).zip(data.as_chunks().0) {
                self.live.with(|world| world.write32(self.card, offset, u32::from_le_bytes(word)));
            }
        }
        Ok(access.as_bytes().into())
    }

    /// A function-level reset. Mappings and vectors are the client's, and stay.
    fn reset(&mut self) {
        self.config = ConfigSpace::new();
        self.live.with(|world| {
            world.set_bus_master(self.card, false);
            world.reset(self.card);
        });
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        self.reset();
        self.unmap_all();
        self.bind(0..vector_count(MSIX_INDEX), Vec::new());
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<T, Errno> {
    Ok(T::read_from_prefix(body).map_err(|_| Errno::INVAL)?.0)
}

fn region_bytes(region: u32) -> u64 {
    match region {
        BAR0_REGION => BAR_BYTES.into(),
        CONFIG_REGION => CONFIG_BYTES as u64,
        _ => 0,
    }
}

fn vector_count(irq_index: u32) -> u32 {
    if irq_index == MSIX_INDEX { VECTORS.into() } else { 0 }
}

/// Returns the offset and length of an access that lies in its region, in whole words if the BAR.
fn check_access(access: RegionAccess) -> Result<(usize, usize), Errno> {
    let (offset, len) = (access.offset, u64::from(access.len_bytes));
    let fits = offset.checked_add(len).is_some_and(|end| end <= region_bytes(access.region));
    let is_aligned = access.region == CONFIG_REGION || (offset | len).is_multiple_of(4);
    if fits && is_aligned { Ok((offset as usize, len as usize)) } else { Err(Errno::INVAL) }
}

fn device_info() -> Vec<u8> {
    let info = DeviceInfo {
        argsz: size_of::<DeviceInfo>() as u32,
        flags: DeviceInfo::PCI | DeviceInfo::RESETTABLE,
        regions: REGIONS,
        irq_indexes: IRQ_INDEXES,
    };
    info.as_bytes().into()
}

fn region_info(RegionInfo { index, .. }: RegionInfo) -> Outcome {
    let len_bytes = region_bytes(index);
    let flags = if len_bytes > 0 { RegionInfo::READ_WRITE } else { 0 };
    let argsz = size_of::<RegionInfo>() as u32;
    let info = RegionInfo { argsz, flags, index, len_bytes, ..RegionInfo::default() };
    if index < REGIONS { Ok(info.as_bytes().into()) } else { Err(Errno::INVAL) }
}

fn irq_info(IrqInfo { index, .. }: IrqInfo) -> Outcome {
    let argsz = size_of::<IrqInfo>() as u32;
    let info = IrqInfo { argsz, flags: IrqInfo::EVENTFD, index, count: vector_count(index) };
    if index < IRQ_INDEXES { Ok(info.as_bytes().into()) } else { Err(Errno::INVAL) }
}
