//! Frames on a stream socket, each bounded in size and time.
//!
//! A frame is two little-endian 32-bit lengths, then that much JSON, then that many raw bytes.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use serde::Serialize;

/// Patience is spent in slices, so that time when this process was stopped does not count.
const SLICE: Duration = Duration::from_millis(100);

/// Why a frame did not pass. The channel is of no use afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Broken {
    Closed,
    Stalled,
    Oversized,
}

pub(super) struct Frame {
    pub(super) json: Vec<u8>,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Channel {
    socket: UnixStream,
    is_ending: AtomicBool,
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket, is_ending: false.into() }
    }

    /// Refuses further frames, and ends any wait. A frame can still be sent if there is room.
    pub(super) fn end(&self) {
        self.is_ending.store(true, SeqCst);
        let _ = self.socket.shutdown(std::net::Shutdown::Read);
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    /// Closing would not do while a forked child holds a copy of the socket.
    pub(super) fn hang_up(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Returns once a frame has begun, or none ever will.
    pub(super) fn await_frame(&self) {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        while rustix::event::poll(&mut socket, None) == Err(Errno::INTR) {}
    }

    pub(super) fn send(
        &self,
        message: &impl Serialize,
        bytes: &[u8],
        mut patience: Duration,
    ) -> Result<(), Broken> {
        let json = serde_json::to_vec(message).map_err(|_| Broken::Oversized)?;
        let [json_len, bytes_len] = [json.len(), bytes.len()].map(|len| (len as u32).to_le_bytes());
        let frame = [&json_len[..], &bytes_len, &json, bytes].concat();
        let mut rest = &frame[..];
        while !rest.is_empty() {
            match rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
                Ok(sent_bytes) => rest = &rest[sent_bytes..],
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::OUT, &mut patience)?,
                Err(_) => return Err(Broken::Closed),
            }
        }
        Ok(())
    }

    pub(super) fn receive(
        &self,
        limit_bytes: usize,
        mut patience: Duration,
    ) -> Result<Frame, Broken> {
        let mut lengths = [[0; 4]; 2];
        self.fill(lengths.as_flattened_mut(), &mut patience)?;
        let [json_len, bytes_len] = lengths.map(|len| u32::from_le_bytes(len) as usize);
        if json_len.saturating_add(bytes_len) > limit_bytes {
            return Err(Broken::Oversized);
        }
        let mut frame = Frame { json: vec![0; json_len], bytes: vec![0; bytes_len] };
        self.fill(&mut frame.json, &mut patience)?;
        self.fill(&mut frame.bytes, &mut patience)?;
        Ok(frame)
    }

    fn fill(&self, mut buffer: &mut [u8], patience: &mut Duration) -> Result<(), Broken> {
        while !buffer.is_empty() {
            match rustix::net::recv(&self.socket, &mut *buffer, RecvFlags::DONTWAIT) {
                Ok((read_bytes @ 1.., _)) => buffer = &mut buffer[read_bytes..],
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::IN, patience)?,
                Ok(_) | Err(_) => return Err(Broken::Closed),
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, patience: &mut Duration) -> Result<(), Broken> {
        if patience.is_zero() || self.is_ending() {
            return Err(Broken::Stalled);
        }
        let (start, slice) = (Instant::now(), Timespec::try_from(SLICE).unwrap_or_default());
        let _ = rustix::event::poll(&mut [PollFd::new(&self.socket, event)], Some(&slice));
        *patience = patience.saturating_sub(start.elapsed().min(SLICE));
        Ok(())
    }
}
