//! Requests and replies on a vfio-user socket, each bounded in size and time.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};
use uenic_regs::vfio_user::{Header, RegionAccess, command};
use zerocopy::{FromBytes, IntoBytes};

use crate::device::fork::Withheld;

/// How long a server may take to accept a request, and again to answer it.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why a request failed. All but a refusal break the link for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum LinkError {
    #[error("the server refused a request: {0}")]
    Refused(Errno),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server did not answer within {PATIENCE:?}")]
    Stalled,
    #[error("the server's answer is not that of a uenic card on vfio-user")]
    Nonsense,
}

pub(super) struct Link {
    /// Does not block.
    socket: Withheld<UnixStream>,
    patience: Duration,
    next_id: u16,
    broken: Option<LinkError>,
}

impl Link {
    pub(super) fn connect(path: &Path) -> Result<Self, Errno> {
        // A blocking connect would wait for ever on a server that has stopped accepting.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        let socket = Withheld::new(socket.into());
        Ok(Self { socket, patience: PATIENCE, next_id: 0, broken: None })
    }

    /// Sends a request, and returns the start of its reply.
    pub(super) fn call<T: FromBytes>(
        &mut self,
        command: u16,
        body: &[u8],
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<T, LinkError> {
        self.unless_broken(|link| {
            let reply = link.exchange(command, body, fd)?;
            Ok(T::read_from_prefix(&reply).map_err(|_| LinkError::Nonsense)?.0)
        })
    }

    pub(super) fn read<T: FromBytes + IntoBytes>(
        &mut self,
        region: u32,
        offset: u32,
    ) -> Result<T, LinkError> {
        let mut value = T::new_zeroed();
        self.read_into(region, offset, value.as_mut_bytes()).map(|()| value)
    }

    pub(super) fn read_into(
        &mut self,
        region: u32,
        offset: u32,
        into: &mut [u8],
    ) -> Result<(), LinkError> {
        let access = region_access(region, offset, into.len());
        self.unless_broken(|link| {
            let reply = link.exchange(command::REGION_READ, access.as_bytes(), None)?;
            let data =
                reply.strip_prefix(access.as_bytes()).filter(|data| data.len() == into.len());
            into.copy_from_slice(data.ok_or(LinkError::Nonsense)?);
            Ok(())
        })
    }

    pub(super) fn write(&mut self, region: u32, offset: u32, data: &[u8]) -> Result<(), LinkError> {
        let body = [region_access(region, offset, data.len()).as_bytes(), data].concat();
        self.call(command::REGION_WRITE, &body, None)
    }

    /// Writes a word without waiting for a reply. A failure shows at the next request.
    pub(super) fn post_write(&mut self, region: u32, offset: u32, word: u32) {
        let access = region_access(region, offset, size_of_val(&word));
        let body_bytes = size_of_val(&access) + size_of_val(&word);
        let header = Header::new(0, command::REGION_WRITE, Header::NO_REPLY, body_bytes);
        let mut parts = [header.as_bytes(), access.as_bytes(), word.as_bytes()].map(IoSlice::new);
        let _ = self.unless_broken(|link| link.send(&mut parts, None));
    }

    /// Ends the conversation. Every later request fails at once with the first reason given.
    pub(super) fn hang_up(&mut self, reason: LinkError) {
        self.broken.get_or_insert(reason);
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn unless_broken<T>(
        &mut self,
        talk: impl FnOnce(&mut Self) -> Result<T, LinkError>,
    ) -> Result<T, LinkError> {
        if let Some(reason) = self.broken {
            return Err(reason);
        }
        talk(self).inspect_err(|&error| {
            if !matches!(error, LinkError::Refused(_)) {
                self.hang_up(error);
            }
        })
    }

    fn exchange(
        &mut self,
        command: u16,
        body: &[u8],
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<Vec<u8>, LinkError> {
        let request = Header::new(self.next_id, command, 0, body.len());
        self.next_id = self.next_id.wrapping_add(1);
        match self.send(&mut [request.as_bytes(), body].map(IoSlice::new), fd) {
            // A server that has closed may have said why first.
            Ok(()) | Err(LinkError::Closed) => {}
            Err(error) => return Err(error),
        }

        let deadline = Instant::now() + self.patience;
        let mut reply = Header::default();
        self.receive(reply.as_mut_bytes(), deadline)?;
        let answers_request = (reply.id, reply.command) == (request.id, request.command)
            && reply.flags & Header::TYPE_MASK == Header::REPLY;
        let body_bytes = reply.body_bytes().filter(|_| answers_request);
        let mut body = vec![0; body_bytes.ok_or(LinkError::Nonsense)?];
        self.receive(&mut body, deadline)?;
        match reply.errno {
            _ if reply.flags & Header::ERROR == 0 => Ok(body),
            // `Errno` panics outside this range.
            errno @ 1..4096 => Err(LinkError::Refused(Errno::from_raw_os_error(errno as i32))),
            _ => Err(LinkError::Refused(Errno::IO)),
        }
    }

    fn send(
        &self,
        mut parts: &mut [IoSlice<'_>],
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<(), LinkError> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        let deadline = Instant::now() + self.patience;
        while !parts.is_empty() {
            match rustix::net::sendmsg(&self.socket, parts, &mut control, SendFlags::NOSIGNAL) {
                Ok(sent_bytes) => {
                    IoSlice::advance_slices(&mut parts, sent_bytes);
                    control.clear();
                }
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::OUT, deadline)?,
                Err(_) => return Err(LinkError::Closed),
            }
        }
        Ok(())
    }

    fn receive(&self, mut buffer: &mut [u8], deadline: Instant) -> Result<(), LinkError> {
        while !buffer.is_empty() {
            match rustix::io::read(&self.socket, &mut *buffer) {
                Ok(read_bytes @ 1..) => buffer = &mut buffer[read_bytes..],
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::IN, deadline)?,
                Ok(0) | Err(_) => return Err(LinkError::Closed),
            }
        }
        Ok(())
    }

    /// Gives up only if the deadline had passed already, so that the caller always tries once
    /// more. Otherwise a process that was stopped here would blame the server.
    fn wait(&self, event: PollFlags, deadline: Instant) -> Result<(), LinkError> {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(LinkError::Stalled)?;
        let timeout = Timespec::try_from(left).unwrap_or_default();
        let _ = rustix::event::poll(&mut [PollFd::new(&self.socket, event)], Some(&timeout));
        Ok(())
    }
}

impl Drop for Link {
    /// The server closes its side once it has reset the card, so DMA has ended when this returns.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.receive(&mut [0], Instant::now() + self.patience);
    }
}

fn region_access(region: u32, offset: u32, len_bytes: usize) -> RegionAccess {
    RegionAccess { offset: offset.into(), region, len_bytes: len_bytes as u32 }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A link whose server has written `script` and does nothing more.
    fn scripted(script: &[u8]) -> (Link, UnixStream) {
        let (socket, mut server) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        server.write_all(script).unwrap();
        let socket = Withheld::new(socket);
        (Link { socket, patience: Duration::from_millis(20), next_id: 0, broken: None }, server)
    }

    fn reply_header(id: u16) -> Header {
        Header::new(id, command::REGION_READ, Header::REPLY, 20)
    }

    /// Answers a read of the word at `offset` with 7.
    fn reply(header: Header, offset: u32) -> Vec<u8> {
        [header.as_bytes(), region_access(0, offset, 4).as_bytes(), 7u32.as_bytes()].concat()
    }

    #[test]
    fn a_refusal_with_any_errno_leaves_the_link_usable() {
        for (errno, seen) in [(22, Errno::INVAL), (0, Errno::IO), (u32::MAX, Errno::IO)] {
            let refusal = reply_header(0).refusal(errno);
            let script = [refusal.as_bytes(), &reply(reply_header(1), 8)].concat();
            let (mut link, _server) = scripted(&script);
            assert_eq!(link.read::<u32>(0, 8), Err(LinkError::Refused(seen)));
            assert_eq!(link.read::<u32>(0, 8), Ok(7));
        }
    }

    #[test]
    fn a_reply_that_does_not_fit_the_request_breaks_the_link() {
        let good = reply_header(0);
        let sized = |size_bytes| reply(Header { size_bytes, ..good }, 8);
        for lie in [
            reply(Header { id: 9, ..good }, 8),
            reply(Header { command: command::RESET, ..good }, 8),
            reply(Header { flags: 0, ..good }, 8),
            reply(good, 12),
            sized(0),
            sized(16),
            sized(35),
            sized(40),
            sized(u32::MAX),
        ] {
            let (mut link, _server) = scripted(&[lie, reply(reply_header(1), 8)].concat());
            assert_eq!(link.read::<u32>(0, 8), Err(LinkError::Nonsense));
            assert_eq!(link.read::<u32>(0, 8), Err(LinkError::Nonsense));
        }
    }

    #[test]
    fn a_server_that_stops_or_dies_anywhere_in_a_reply_is_given_up() {
        let whole = reply(reply_header(0), 8);
        for cut in [0, 5, 16, whole.len() - 1] {
            let (mut link, _server) = scripted(&whole[..cut]);
            assert_eq!(link.read::<u32>(0, 8), Err(LinkError::Stalled));

            let (mut link, server) = scripted(&whole[..cut]);
            server.shutdown(Shutdown::Both).unwrap();
            assert_eq!(link.read::<u32>(0, 8), Err(LinkError::Closed));
        }
    }

    #[test]
    fn posted_writes_need_no_reply_but_do_not_wait_for_ever_on_a_full_socket() {
        let (mut link, _server) = scripted(&[]);
        link.post_write(0, 0x1000, 1);
        assert_eq!(link.broken, None);
        for _ in 0..1_000_000 {
            link.post_write(0, 0x1000, 1);
        }
        assert_eq!(link.broken, Some(LinkError::Stalled));
    }
}
