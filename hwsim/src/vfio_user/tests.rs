//! The server, as a client that speaks the bare protocol sees it.

use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::EventfdFlags;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use uenic_regs::pci::{COMMAND_BUS_MASTER, COMMAND_MEMORY, COMMAND_OFFSET};
use uenic_regs::vfio_user::*;
use uenic_regs::{admin, control, doorbell, identity};
use zerocopy::IntoBytes;

use super::*;
use crate::World;

const PAGE: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(60);

struct Bench {
    server: VfioUserServer,
    live: Live,
    folder: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let (folder, live) = (tempfile::tempdir().unwrap(), Live::start(World::new(1, 1)));
        let listener = UnixListener::bind(folder.path().join("card")).unwrap();
        let server = VfioUserServer::start(live.clone(), CardId(0), listener).unwrap();
        Self { server, live, folder }
    }

    fn connect(&self) -> Client {
        let socket = UnixStream::connect(self.folder.path().join("card")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Client(socket)
    }

    /// A client that has greeted the server and turned memory decoding on.
    fn own(&self) -> Client {
        let client = self.connect();
        client.call(command::VERSION, Version::CURRENT.as_bytes(), &[]).unwrap();
        client.write(CONFIG_REGION, COMMAND_OFFSET, COMMAND_MEMORY.into());
        client
    }

    /// Has the firmware read its admin block at `iova`. Returns whether the card faulted.
    fn fetch_faults(&self, client: &Client, iova: u32) -> bool {
        let settle = || {
            self.live.with(|world| {
                let end_ns = world.now_ns() + 10_000_000;
                while world.step(end_ns).is_some() {}
            });
        };
        settle();
        client.write(BAR0_REGION, admin::ADDRESS_LOW_OFFSET, iova);
        client.write(BAR0_REGION, doorbell::RING_OFFSET, 0);
        settle();
        control::STATUS::DMA_FAULT.is_set(client.read(BAR0_REGION, control::STATUS_OFFSET))
    }
}

struct Client(UnixStream);

impl Client {
    fn call(&self, command: u16, body: &[u8], fds: &[BorrowedFd<'_>]) -> Result<Vec<u8>, Errno> {
        let message = [Header::new(0, command, 0, body.len()).as_bytes(), body].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
        // If the server has closed, the read below says so.
        let _ = rustix::net::sendmsg(
            &self.0,
            &[IoSlice::new(&message)],
            &mut control,
            SendFlags::NOSIGNAL,
        );

        let mut reply = Header::default();
        (&self.0).read_exact(reply.as_mut_bytes()).unwrap();
        let mut body = vec![0; reply.body_bytes().unwrap()];
        (&self.0).read_exact(&mut body).unwrap();
        match reply.flags {
            Header::REPLY => Ok(body),
            _ => Err(Errno::from_raw_os_error(reply.errno as i32)),
        }
    }

    fn read(&self, region: u32, offset: u32) -> u32 {
        let access = RegionAccess { offset: offset.into(), region, len_bytes: 4 };
        let reply = self.call(command::REGION_READ, access.as_bytes(), &[]).unwrap();
        u32::from_le_bytes(reply[size_of_val(&access)..].try_into().unwrap())
    }

    fn write(&self, region: u32, offset: u32, value: u32) {
        let access = RegionAccess { offset: offset.into(), region, len_bytes: 4 };
        let body = [access.as_bytes(), &value.to_le_bytes()].concat();
        self.call(command::REGION_WRITE, &body, &[]).unwrap();
    }

    fn enable_dma(&self) {
        self.write(CONFIG_REGION, COMMAND_OFFSET, (COMMAND_MEMORY | COMMAND_BUS_MASTER).into());
    }

    fn map(
        &self,
        file: &OwnedFd,
        file_offset: u64,
        iova: u64,
        len_bytes: u64,
    ) -> Result<(), Errno> {
        let flags = DmaMap::READ | DmaMap::WRITE;
        let map = DmaMap { argsz: 32, flags, file_offset, iova, len_bytes };
        self.call(command::DMA_MAP, map.as_bytes(), &[file.as_fd()]).map(drop)
    }

    fn set_irqs(
        &self,
        flags: u32,
        start: u32,
        count: u32,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(), Errno> {
        let set = SetIrqs { argsz: 20, flags, index: MSIX_INDEX, start, count };
        self.call(command::SET_IRQS, set.as_bytes(), fds).map(drop)
    }

    fn capability(&self, id: u32) -> u32 {
        let next = |at: &u32| Some(self.read(CONFIG_REGION, *at) >> 8 & 0xFF).filter(|&at| at != 0);
        std::iter::successors(Some(self.read(CONFIG_REGION, 0x34)), next)
            .find(|&at| self.read(CONFIG_REGION, at) & 0xFF == id)
            .unwrap()
    }

    fn is_hung_up(&self) -> bool {
        match (&self.0).read(&mut [0]) {
            Ok(read_bytes) => read_bytes == 0,
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }
}

pub(super) fn sealed_file(len_bytes: u64) -> OwnedFd {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = rustix::fs::memfd_create("test", flags).unwrap();
    rustix::fs::ftruncate(&file, len_bytes).unwrap();
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    file
}

fn eventfd() -> OwnedFd {
    rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap()
}

fn was_raised(eventfd: &OwnedFd) -> bool {
    rustix::io::read(eventfd, &mut [0; 8]).is_ok()
}

#[test]
fn configuration_space_describes_the_card_and_keeps_its_read_only_bits() {
    let bench = Bench::new();
    let client = bench.own();
    for offset in [0x00, 0x08, 0x10] {
        client.write(CONFIG_REGION, offset, u32::MAX);
    }
    let word = |offset| client.read(CONFIG_REGION, offset);
    assert_eq!([word(0x00), word(0x08), word(0x10)], [0x7565_1234, 0x0200_0001, 0xFFFF_8004]);
    let msix = client.capability(0x11);
    assert_eq!([word(msix) >> 16, word(msix + 4), word(msix + 8)], [15, 0x2000, 0x3000]);
    assert_ne!(word(client.capability(0x10) + 4) & 1 << 28, 0, "FLR is offered");
}

#[test]
fn either_reset_clears_the_registers_and_memory_decoding() {
    let bench = Bench::new();
    let client = bench.own();
    let by_flr = || client.write(CONFIG_REGION, client.capability(0x10) + 8, 1 << 15);
    let by_message = || drop(client.call(command::RESET, &[], &[]).unwrap());
    for reset in [&by_flr as &dyn Fn(), &by_message] {
        client.write(BAR0_REGION, identity::SCRATCH_OFFSET, 7);
        assert_eq!(client.read(BAR0_REGION, identity::SCRATCH_OFFSET), 7);
        reset();
        client.write(BAR0_REGION, identity::SCRATCH_OFFSET, 8);
        assert_eq!(client.read(BAR0_REGION, identity::SCRATCH_OFFSET), u32::MAX);
        client.enable_dma();
        assert_eq!(client.read(BAR0_REGION, identity::SCRATCH_OFFSET), 0);
    }
}

#[test]
fn dma_waits_for_bus_mastering_and_its_fault_raises_the_bound_vectors() {
    let bench = Bench::new();
    let client = bench.own();
    let (kept, unbound) = (eventfd(), eventfd());
    client.set_irqs(SetIrqs::BIND, 14, 2, &[kept.as_fd(), unbound.as_fd()]).unwrap();
    client.set_irqs(SetIrqs::BIND, 15, 1, &[]).unwrap();

    assert!(!bench.fetch_faults(&client, 0x10_0000));
    client.enable_dma();
    assert!(bench.fetch_faults(&client, 0x10_0000));
    assert_eq!((was_raised(&kept), was_raised(&unbound)), (true, false));
}

#[test]
fn the_next_client_connects_at_once_and_finds_nothing_of_the_last() {
    let bench = Bench::new();
    let (file, vector) = (sealed_file(PAGE), eventfd());
    for _ in 0..200 {
        let client = bench.own();
        assert_eq!(client.read(BAR0_REGION, identity::SCRATCH_OFFSET), 0);
        client.write(BAR0_REGION, identity::SCRATCH_OFFSET, 7);
        client.map(&file, 0, PAGE, PAGE).unwrap();
        client.set_irqs(SetIrqs::BIND, 0, 1, &[vector.as_fd()]).unwrap();
        // It leaves in the middle of a message.
        (&client.0).write_all(&[1, 0, 9]).unwrap();
    }
    let client = bench.own();
    client.enable_dma();
    assert!(bench.fetch_faults(&client, PAGE as u32));
    assert!(!was_raised(&vector));
}

#[test]
fn a_second_client_is_refused_and_the_owner_is_not_disturbed() {
    let bench = Bench::new();
    let owner = bench.own();
    owner.write(BAR0_REGION, identity::SCRATCH_OFFSET, 7);
    let greeting = bench.connect().call(command::VERSION, Version::CURRENT.as_bytes(), &[]);
    assert_eq!(greeting, Err(Errno::BUSY));
    assert_eq!(owner.read(BAR0_REGION, identity::SCRATCH_OFFSET), 7);
}

#[test]
fn memory_that_could_end_under_the_card_is_refused() {
    let bench = Bench::new();
    let (client, file) = (bench.own(), sealed_file(2 * PAGE));
    assert_eq!(client.map(&file, 0, PAGE, 3 * PAGE), Err(Errno::INVAL));
    assert_eq!(client.map(&file, 2 * PAGE, PAGE, PAGE), Err(Errno::INVAL));
    assert_eq!(client.map(&file, u64::MAX, PAGE, PAGE), Err(Errno::INVAL));
    assert_eq!(client.map(&file, 0, u64::MAX, PAGE), Err(Errno::INVAL));
    assert_eq!(client.map(&file, 0, PAGE, 0), Err(Errno::INVAL));

    let shrinkable = tempfile::tempfile().unwrap();
    shrinkable.set_len(PAGE).unwrap();
    assert_eq!(client.map(&shrinkable.into(), 0, PAGE, PAGE), Err(Errno::PERM));

    client.map(&file, 0, PAGE, 2 * PAGE).unwrap();
    assert_eq!(client.map(&file, 0, 2 * PAGE, PAGE), Err(Errno::EXIST));
}

#[test]
fn what_qemu_sends_at_boot_is_accepted() {
    let bench = Bench::new();
    let (client, ram) = (bench.own(), sealed_file(2048 * PAGE));
    let rom = DmaMap { argsz: 32, flags: DmaMap::READ, file_offset: 0, iova: 0, len_bytes: PAGE };
    client.call(command::DMA_MAP, rom.as_bytes(), &[]).unwrap();
    let everything = DmaUnmap { argsz: 24, flags: 0, iova: 0, len_bytes: 1 << 39 };
    for _ in 0..2 {
        client.set_irqs(SetIrqs::DISABLE, 0, 0, &[]).unwrap();
        client.call(command::DMA_UNMAP, everything.as_bytes(), &[]).unwrap();
        for page in 0..2048 {
            client.map(&ram, (2047 - page) * PAGE, page * PAGE, PAGE).unwrap();
        }
    }
}

#[test]
fn a_bad_request_is_refused_and_the_conversation_goes_on() {
    let bench = Bench::new();
    let (client, vector) = (bench.own(), eventfd());
    for (region, offset, len_bytes) in [
        (0, 2, 4),
        (0, 0, 2),
        (0, 0x8000, 4),
        (0, u64::MAX - 3, 4),
        (7, 4095, 2),
        (1, 0, 4),
        (99, 0, 4),
    ] {
        let access = RegionAccess { offset, region, len_bytes };
        assert_eq!(client.call(command::REGION_READ, access.as_bytes(), &[]), Err(Errno::INVAL));
    }
    let no_data = RegionAccess { offset: 0, region: 0, len_bytes: 4 };
    assert_eq!(client.call(command::REGION_WRITE, no_data.as_bytes(), &[]), Err(Errno::INVAL));
    assert_eq!(client.call(command::REGION_WRITE, &[0], &[]), Err(Errno::INVAL));
    assert_eq!(client.call(999, &[], &[]), Err(Errno::NOTSUP));
    assert_eq!(client.set_irqs(SetIrqs::BIND, 16, 1, &[vector.as_fd()]), Err(Errno::INVAL));
    assert_eq!(client.set_irqs(SetIrqs::BIND, 1, u32::MAX, &[]), Err(Errno::INVAL));
    assert_eq!(client.set_irqs(SetIrqs::BIND, 0, 2, &[vector.as_fd()]), Err(Errno::INVAL));
    assert_eq!(client.set_irqs(SetIrqs::BIND, 0, 16, &[vector.as_fd(); 40]), Err(Errno::MFILE));
    assert_eq!(client.read(BAR0_REGION, identity::MAGIC_OFFSET), u32::from_be_bytes(*b"UENC"));
}

#[test]
fn random_requests_are_all_answered() {
    let bench = Bench::new();
    let (client, file) = (bench.own(), sealed_file(PAGE));
    let mut random = oorandom::Rand32::new(7);
    let edges = [0, 0, 0, 0, 1, 2, 4, 7, 16, 0x24, 0x1000, 0x4000, 0x8000, u32::MAX - 3, u32::MAX];
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut below = |end: usize| random.rand_range(0..end as u32) as usize;
        let body: Vec<u32> = (0..below(10)).map(|_| edges[below(edges.len())]).collect();
        let fds = vec![file.as_fd(); below(3)];
        accepted += usize::from(client.call(below(15) as u16, body.as_bytes(), &fds).is_ok());
    }
    assert!((500..4500).contains(&accepted), "{accepted}");
}

#[test]
fn a_client_that_breaks_the_framing_or_skips_the_greeting_loses_the_card() {
    let bench = Bench::new();
    for size_bytes in [0, 15, (MAX_BODY_BYTES + 17) as u32, u32::MAX] {
        let client = bench.own();
        (&client.0).write_all(Header { size_bytes, ..Header::default() }.as_bytes()).unwrap();
        assert!(client.is_hung_up());
    }
    let future = Version { major: 1, minor: 0 };
    for (command, body) in
        [(command::RESET, &[][..]), (command::VERSION, &[0]), (command::VERSION, future.as_bytes())]
    {
        let client = bench.connect();
        assert_eq!(client.call(command, body, &[]), Err(Errno::NOTSUP));
        assert!(client.is_hung_up());
    }
}

#[test]
fn a_client_that_reads_no_replies_cannot_keep_the_server_from_stopping() {
    let bench = Bench::new();
    let client = bench.own();
    client.write(BAR0_REGION, identity::SCRATCH_OFFSET, 7);
    client.0.set_nonblocking(true).unwrap();
    let access = RegionAccess { offset: 0, region: CONFIG_REGION, len_bytes: 4096 };
    let header = Header::new(0, command::REGION_READ, 0, size_of_val(&access));
    let requests = [header.as_bytes(), access.as_bytes()].concat().repeat(64);
    while (&client.0).write_all(&requests).is_ok() {}

    drop(bench.server);
    assert_eq!(bench.live.with(|world| world.read32(CardId(0), identity::SCRATCH_OFFSET)), 0);
}
