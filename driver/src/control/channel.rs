//! Frames on a stream socket, each bounded in size and time.
//!
//! A frame is two little-endian 32-bit lengths, then that much JSON, then that many raw bytes. A few
//! descriptors may come with it.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;

use crate::device::fork::Withheld;

/// Patience is spent in slices, so that time when this process was stopped does not count.
const SLICE: Duration = Duration::from_millis(100);
/// The descriptors of one frame. More are closed.
const MAX_FILES: usize = 3;

/// Why a frame did not pass. The channel is of no use afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Broken {
    Closed,
    Stalled,
    Oversized,
}

pub(crate) struct Frame {
    pub(crate) json: Vec<u8>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) files: Vec<OwnedFd>,
}

pub(crate) struct Channel {
    socket: Withheld<UnixStream>,
    is_ending: AtomicBool,
}

impl Channel {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self { socket: Withheld::new(socket), is_ending: false.into() }
    }

    /// Refuses further frames, and ends any wait. A frame can still be sent if there is room.
    pub(crate) fn end(&self) {
        self.is_ending.store(true, SeqCst);
        let _ = self.socket.shutdown(std::net::Shutdown::Read);
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    /// Closing would not do while a forked child holds a copy of the socket.
    pub(crate) fn hang_up(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Sends nothing more, which the other end sees as the end.
    pub(crate) fn finish(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }

    /// Whether the other end sends nothing more. What it has sent can still be read.
    pub(crate) fn has_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// Returns once the other end has been closed altogether, or this one has been ended.
    pub(crate) fn await_close(&self) {
        let slice = Timespec::try_from(SLICE).unwrap_or_default();
        let mut socket = [PollFd::new(&self.socket, PollFlags::empty())];
        while rustix::event::poll(&mut socket, Some(&slice)) != Ok(1) && !self.is_ending() {}
    }

    pub(crate) fn has_unread_bytes(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
    }

    /// Returns once a frame has begun, or none ever will.
    pub(crate) fn await_frame(&self) {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        while rustix::event::poll(&mut socket, None) == Err(Errno::INTR) {}
    }

    pub(crate) fn send(
        &self,
        message: &impl Serialize,
        bytes: &[u8],
        patience: Duration,
    ) -> Result<(), Broken> {
        self.send_with(message, bytes, &[], patience)
    }

    pub(crate) fn send_with(
        &self,
        message: &impl Serialize,
        bytes: &[u8],
        files: &[BorrowedFd<'_>],
        mut patience: Duration,
    ) -> Result<(), Broken> {
        let json = serde_json::to_vec(message).map_err(|_| Broken::Oversized)?;
        let [json_len, bytes_len] = [json.len(), bytes.len()].map(|len| (len as u32).to_le_bytes());
        let frame = [&json_len[..], &bytes_len, &json, bytes].concat();
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if rest.len() == frame.len() && !files.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(files));
            }
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            match rustix::net::sendmsg(&self.socket, &[IoSlice::new(rest)], &mut control, flags) {
                Ok(sent_bytes) => rest = &rest[sent_bytes..],
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::OUT, &mut patience)?,
                Err(_) => return Err(Broken::Closed),
            }
        }
        Ok(())
    }

    pub(crate) fn receive(
        &self,
        limit_bytes: usize,
        mut patience: Duration,
    ) -> Result<Frame, Broken> {
        let (mut lengths, mut files) = ([[0; 4]; 2], Vec::new());
        self.fill(lengths.as_flattened_mut(), &mut files, &mut patience)?;
        let [json_len, bytes_len] = lengths.map(|len| u32::from_le_bytes(len) as usize);
        if json_len.saturating_add(bytes_len) > limit_bytes {
            return Err(Broken::Oversized);
        }
        let mut frame = Frame { json: vec![0; json_len], bytes: vec![0; bytes_len], files };
        self.fill(&mut frame.json, &mut frame.files, &mut patience)?;
        self.fill(&mut frame.bytes, &mut frame.files, &mut patience)?;
        Ok(frame)
    }

    fn fill(
        &self,
        mut buffer: &mut [u8],
        files: &mut Vec<OwnedFd>,
        patience: &mut Duration,
    ) -> Result<(), Broken> {
        while !buffer.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let (into, flags) =
                (IoSliceMut::new(buffer), RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC);
            let received = rustix::net::recvmsg(&self.socket, &mut [into], &mut control, flags);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = message {
                    files.extend(passed);
                    files.truncate(MAX_FILES);
                }
            }
            match received.map(|message| message.bytes) {
                Ok(read_bytes @ 1..) => buffer = &mut buffer[read_bytes..],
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

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
