//! A tenant without the driver, which says to the broker and writes in its rings whatever it likes.
#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde_json::{Value, json};
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{Command, CreateCompletionQueue, CreateEndpoint, Service};
use uenic_firmware_iface::queue::{
    CompletionControl, CompletionEntry, Descriptor, ENTRIES_OFFSET, HOST_INDEX_OFFSET, phase_at,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{PATIENCE, device_name};

pub const DEPTH_LOG2: u8 = 8;

pub fn socket(name: &str) -> std::io::Result<UnixStream> {
    UnixStream::connect(format!("{}/{name}", device_name().strip_prefix("broker:").unwrap()))
}

/// The broker's value and descriptors, or its denial as text.
type Answer = Result<(Value, Vec<OwnedFd>), String>;

fn exchange(
    mut socket: &UnixStream,
    message: &Value,
    bytes: &[u8],
    file: Option<BorrowedFd>,
) -> Answer {
    let json = message.to_string();
    let lengths = [json.len(), bytes.len()].map(|len| (len as u32).to_le_bytes());
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    let parts = [lengths.as_flattened(), json.as_bytes(), bytes].map(IoSlice::new);
    rustix::net::sendmsg(socket, &parts, &mut control, SendFlags::empty()).unwrap();

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let (mut lengths, mut control) = ([[0; 4]; 2], RecvAncillaryBuffer::new(&mut space));
    let into = IoSliceMut::new(lengths.as_flattened_mut());
    rustix::net::recvmsg(socket, &mut [into], &mut control, RecvFlags::WAITALL).unwrap();
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files,
        _ => panic!("the broker sent something other than descriptors"),
    });
    let files = files.collect();
    let [mut json, mut bytes] = lengths.map(|len| vec![0; u32::from_le_bytes(len) as usize]);
    socket.read_exact(&mut json).and_then(|()| socket.read_exact(&mut bytes)).unwrap();
    let answer: Result<Value, Value> = serde_json::from_slice(&json).unwrap();
    answer.map(|value| (value, files)).map_err(|denial| denial.to_string())
}

/// Memory that the broker has mapped.
pub struct Memory {
    pub file: OwnedFd,
    pub iova: u64,
    pages: MmapRaw,
}

impl Memory {
    fn new(file: OwnedFd, iova: u64) -> Self {
        Self { pages: MmapRaw::map_raw(&file).unwrap(), file, iova }
    }

    fn cells(&self) -> &[AtomicU8] {
        // SAFETY: mapped, and atomics let others write it.
        unsafe { std::slice::from_raw_parts(self.pages.as_ptr().cast(), self.pages.len()) }
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.cells()[offset..].iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, SeqCst));
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        self.cells()[offset..][..len].iter().map(|cell| cell.load(SeqCst)).collect()
    }

    /// In one store, so that the card never sees half of it.
    pub fn set_index(&self, index: u32) {
        let word = self.pages.as_mut_ptr().wrapping_add(HOST_INDEX_OFFSET).cast();
        // SAFETY: mapped and aligned, and all access to it is atomic.
        unsafe { std::sync::atomic::AtomicU32::from_ptr(word) }.store(index.to_le(), SeqCst);
    }
}

pub struct Raw {
    socket: UnixStream,
    pub pid: u16,
    pub bells: Memory,
    kick: OwnedFd,
}

impl Raw {
    pub fn join(job: Option<u32>, descriptor: Option<BorrowedFd>) -> Result<Self, String> {
        let socket = socket("tenant.sock").unwrap();
        let hello = json!({ "version": 2, "purpose": { "join": { "job": job } } });
        let (grant, files) = exchange(&socket, &hello, &[], descriptor)?;
        let [page, kick, _] = files.try_into().unwrap();
        Ok(Self {
            socket,
            pid: grant["pid"].as_u64().unwrap() as u16,
            bells: Memory::new(page, 0),
            kick,
        })
    }

    pub fn ask(&self, request: Value) -> Answer {
        exchange(&self.socket, &request, &[], None)
    }

    /// Returns once the broker has taken the device away.
    pub fn give_up(&self) {
        self.socket.shutdown(std::net::Shutdown::Write).unwrap();
        (&self.socket).read_exact(&mut [0; 8]).unwrap();
    }

    pub fn map(&self, len_bytes: usize) -> Memory {
        let (iova, mut files) = self.ask(json!({ "map": { "len_bytes": len_bytes } })).unwrap();
        Memory::new(files.remove(0), iova.as_u64().unwrap())
    }

    pub fn handle(&self, kind: &str) -> Handle {
        let (bytes, _) = self.ask(json!({ "take_handle": kind })).unwrap();
        Handle::read_from_bytes(&serde_json::from_value::<[u8; 4]>(bytes).unwrap()).unwrap()
    }

    /// Returns the firmware's status, if the command got that far.
    pub fn submit(&self, opcode: u8, arguments: &[u8]) -> Result<Value, String> {
        let request = json!({ "command": { "opcode": opcode } });
        exchange(&self.socket, &request, arguments, None).map(|(status, _)| status)
    }

    pub fn run<C: Command>(&self, command: &C) -> Result<(), String> {
        let status = self.submit(C::OPCODE as u8, command.as_bytes())?;
        if status == 0 { Ok(()) } else { Err(format!("status {status}")) }
    }

    /// Rings every doorbell that a card has.
    pub fn ring_all(&self) {
        self.bells.write(0, &[0xFF; uenic_firmware_iface::Doorbell::COUNT / 8]);
        rustix::io::write(&self.kick, &1u64.to_ne_bytes()).unwrap();
    }

    /// Makes an endpoint, with a completion queue of its own, and claims that both are of `job`.
    pub fn queues(&self, job: u32, service: Service, index: u16) -> Queues {
        let [completions, sends, receives] =
            [(); 3].map(|()| self.map(ENTRIES_OFFSET + (64 << DEPTH_LOG2)));
        let queue = CreateCompletionQueue {
            handle: self.handle("CompletionQueue"),
            address: completions.iova.into(),
            depth_log2: DEPTH_LOG2,
            notices: 16.into(),
            job: job.into(),
            ..FromZeros::new_zeroed()
        };
        let endpoint = CreateEndpoint {
            handle: self.handle("Endpoint"),
            completion_queue: queue.handle,
            send_address: sends.iova.into(),
            receive_address: receives.iova.into(),
            job: job.into(),
            index: index.into(),
            service: service as u8,
            send_depth_log2: DEPTH_LOG2,
            receive_depth_log2: DEPTH_LOG2,
            ..FromZeros::new_zeroed()
        };
        self.run(&queue).and_then(|()| self.run(&endpoint)).unwrap();
        Queues { queue, endpoint, completions, work: [sends, receives], posted: [0; 2], taken: 0 }
    }
}

pub struct Queues {
    pub queue: CreateCompletionQueue,
    pub endpoint: CreateEndpoint,
    pub completions: Memory,
    /// Sends, and receives.
    pub work: [Memory; 2],
    posted: [u32; 2],
    taken: u32,
}

impl Queues {
    pub fn post(&mut self, raw: &Raw, is_receive: bool, descriptor: &Descriptor) {
        let (ring, posted) =
            (&self.work[usize::from(is_receive)], &mut self.posted[usize::from(is_receive)]);
        let slot = *posted as usize % (1 << DEPTH_LOG2);
        ring.write(ENTRIES_OFFSET + slot * size_of::<Descriptor>(), descriptor.as_bytes());
        *posted += 1;
        ring.set_index(*posted);
        raw.ring_all();
    }

    /// The status of the next completion, if there is one.
    pub fn poll(&mut self) -> Option<u8> {
        let end = ENTRIES_OFFSET
            + (self.taken as usize % (1 << DEPTH_LOG2) + 1) * size_of::<CompletionEntry>();
        let read = || {
            CompletionControl(u32::from_le_bytes(
                self.completions.read(end - 4, 4).try_into().unwrap(),
            ))
        };
        // Its bytes are read one by one, so the status counts only after the phase has been seen.
        let status = (read().phase() == phase_at(self.taken, DEPTH_LOG2)).then(|| read().status());
        status.inspect(|_| self.taken += 1)
    }

    pub fn next(&mut self) -> u8 {
        let start = Instant::now();
        loop {
            match self.poll() {
                Some(status) => return status,
                None => assert!(start.elapsed() < PATIENCE, "nothing completed"),
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
