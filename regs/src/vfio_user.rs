//! The part of the vfio-user protocol that carries a simulated card over a Unix socket.
//!
//! The layouts are here because the driver's client must build without the simulator, and the
//! simulator's server never knows the driver. They are our own because the `vfio_user` crate hangs
//! on an error reply and panics on a malformed message.
//!
//! A message is a [`Header`] and then a body, in the host's byte order. A body's `argsz` is its
//! own size.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The values of [`Header::command`].
pub mod command {
    /// Opens the conversation. [`Version`](super::Version) both ways.
    pub const VERSION: u16 = 1;
    /// [`DmaMap`](super::DmaMap), with the memory's descriptor if it has one.
    pub const DMA_MAP: u16 = 2;
    /// [`DmaUnmap`](super::DmaUnmap) both ways.
    pub const DMA_UNMAP: u16 = 3;
    /// [`DeviceInfo`](super::DeviceInfo) both ways.
    pub const DEVICE_INFO: u16 = 4;
    /// [`RegionInfo`](super::RegionInfo) both ways.
    pub const REGION_INFO: u16 = 5;
    /// [`IrqInfo`](super::IrqInfo) both ways.
    pub const IRQ_INFO: u16 = 7;
    /// [`SetIrqs`](super::SetIrqs), with an eventfd for each vector or none at all.
    pub const SET_IRQS: u16 = 8;
    /// [`RegionAccess`](super::RegionAccess) both ways; the data follows it in the reply.
    pub const REGION_READ: u16 = 9;
    /// [`RegionAccess`](super::RegionAccess) both ways; the data follows it in the request.
    pub const REGION_WRITE: u16 = 10;
    /// From the server: [`DmaAccess`](super::DmaAccess) both ways; the data follows it in the reply.
    pub const DMA_READ: u16 = 11;
    /// From the server: [`DmaAccess`](super::DmaAccess) both ways; the data follows it in the request.
    pub const DMA_WRITE: u16 = 12;
    /// Resets the function. No body.
    pub const RESET: u16 = 13;
}

/// The region that is BAR 0.
pub const BAR0_REGION: u32 = 0;
/// The region that is configuration space.
pub const CONFIG_REGION: u32 = 7;
/// How many regions a PCI function lists, empty ones included.
pub const REGIONS: u32 = 9;
/// The interrupt index that is MSI-X.
pub const MSIX_INDEX: u32 = 2;
/// How many interrupt indexes a PCI function lists, empty ones included.
pub const IRQ_INDEXES: u32 = 5;

/// Neither side accepts a longer body. It holds an access to the whole of any region.
pub const MAX_BODY_BYTES: usize = 32 << 10;

/// Starts every message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The sender's choice, which the reply repeats.
    pub id: u16,
    /// One of [`command`].
    pub command: u16,
    /// Of the whole message.
    pub size_bytes: u32,
    /// The message's type, [`Self::NO_REPLY`] and [`Self::ERROR`].
    pub flags: u32,
    /// Why, with [`Self::ERROR`]. May be zero.
    pub errno: u32,
}

impl Header {
    /// The flags that hold the message's type: zero for a request.
    pub const TYPE_MASK: u32 = 0xF;
    /// The type of a reply.
    pub const REPLY: u32 = 1;
    /// The request wants no reply, even if it fails.
    pub const NO_REPLY: u32 = 1 << 4;
    /// The request failed, and this reply has no body.
    pub const ERROR: u32 = 1 << 5;

    /// For a message whose body has `body_bytes`.
    pub const fn new(id: u16, command: u16, flags: u32, body_bytes: usize) -> Self {
        Self { id, command, size_bytes: (size_of::<Self>() + body_bytes) as u32, flags, errno: 0 }
    }

    /// The whole reply that refuses this request.
    pub const fn refusal(self, errno: u32) -> Self {
        Self { errno, ..Self::new(self.id, self.command, Self::REPLY | Self::ERROR, 0) }
    }

    /// `None` if the size is impossible, or the body is longer than [`MAX_BODY_BYTES`].
    pub fn body_bytes(self) -> Option<usize> {
        let body_bytes = (self.size_bytes as usize).checked_sub(size_of::<Self>())?;
        (body_bytes <= MAX_BODY_BYTES).then_some(body_bytes)
    }
}

/// The protocol's version. The sender's capabilities follow, as JSON that ends in a NUL.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Version {
    /// Must be the same on both sides.
    pub major: u16,
    /// The reply's is at most the request's.
    pub minor: u16,
}

impl Version {
    /// What both our sides speak.
    pub const CURRENT: Self = Self { major: 0, minor: 0 };
    /// Leaves every capability at its default.
    pub const DEFAULT_CAPABILITIES: &[u8] = b"{\"capabilities\":{}}\0";
}

/// Lets the card reach part of a file.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaMap {
    /// The size of this structure.
    pub argsz: u32,
    /// [`Self::READ`] and [`Self::WRITE`].
    pub flags: u32,
    /// Where in the file the memory starts.
    pub file_offset: u64,
    /// Where the card finds it.
    pub iova: u64,
    /// How much there is.
    pub len_bytes: u64,
}

impl DmaMap {
    /// The card may read the memory.
    pub const READ: u32 = 1 << 0;
    /// The card may write the memory.
    pub const WRITE: u32 = 1 << 1;
    /// Our own addition: the descriptor is no file but a `SOCK_SEQPACKET` socket, on which the client
    /// answers [`command::DMA_READ`] and [`command::DMA_WRITE`] for this range.
    pub const BY_MESSAGE: u32 = 1 << 31;
}

/// A read or a write of the client's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaAccess {
    /// Where it starts.
    pub iova: u64,
    /// At most [`Self::MAX_BYTES`].
    pub len_bytes: u64,
}

impl DmaAccess {
    /// The most data in one message.
    pub const MAX_BYTES: usize = MAX_BODY_BYTES - size_of::<Self>();
}

/// Takes back every mapping in a range.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaUnmap {
    /// The size of this structure.
    pub argsz: u32,
    /// Zero, or [`Self::ALL`].
    pub flags: u32,
    /// Where the range starts.
    pub iova: u64,
    /// How long it is.
    pub len_bytes: u64,
}

impl DmaUnmap {
    /// The range is the whole address space.
    pub const ALL: u32 = 1 << 1;
}

/// What kind of device this is.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DeviceInfo {
    /// The size of this structure.
    pub argsz: u32,
    /// [`Self::RESETTABLE`] and [`Self::PCI`].
    pub flags: u32,
    /// How many regions it lists.
    pub regions: u32,
    /// How many interrupt indexes it lists.
    pub irq_indexes: u32,
}

impl DeviceInfo {
    /// It serves [`command::RESET`].
    pub const RESETTABLE: u32 = 1 << 0;
    /// It is a PCI function.
    pub const PCI: u32 = 1 << 1;
}

/// Describes one region.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionInfo {
    /// The size of this structure.
    pub argsz: u32,
    /// [`Self::READ_WRITE`], or zero for an empty region.
    pub flags: u32,
    /// Which region.
    pub index: u32,
    /// Zero: no region has capabilities.
    pub capability_offset: u32,
    /// How long the region is.
    pub len_bytes: u64,
    /// Zero: no region can be mapped.
    pub file_offset: u64,
}

impl RegionInfo {
    /// It can be read and written by message.
    pub const READ_WRITE: u32 = 0b11;
}

/// Describes one interrupt index.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IrqInfo {
    /// The size of this structure.
    pub argsz: u32,
    /// [`Self::EVENTFD`].
    pub flags: u32,
    /// Which index.
    pub index: u32,
    /// How many vectors it has.
    pub count: u32,
}

impl IrqInfo {
    /// Its vectors signal eventfds.
    pub const EVENTFD: u32 = 1 << 0;
}

/// Binds vectors to eventfds, or unbinds them.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SetIrqs {
    /// The size of this structure.
    pub argsz: u32,
    /// [`Self::BIND`] or [`Self::DISABLE`].
    pub flags: u32,
    /// Which interrupt index.
    pub index: u32,
    /// The first vector.
    pub start: u32,
    /// How many vectors.
    pub count: u32,
}

impl SetIrqs {
    const TRIGGER: u32 = 1 << 5;
    /// With a count of zero, unbinds every vector of the index.
    pub const DISABLE: u32 = Self::TRIGGER | 1 << 0;
    /// Binds the vectors to the message's descriptors, or unbinds them if it has none.
    pub const BIND: u32 = Self::TRIGGER | 1 << 2;
}

/// A read or a write of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionAccess {
    /// Where in the region.
    pub offset: u64,
    /// Which region.
    pub region: u32,
    /// How much.
    pub len_bytes: u32,
}
