//! One client's connection: its thread, and the framing of its messages.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendFlags};
use uenic_regs::vfio_user::{Header, Version, command};
use zerocopy::{FromBytes, IntoBytes};

use super::function::Function;
use crate::VECTORS;

/// The most descriptors that a request has a use for.
const MAX_FDS: usize = VECTORS as usize;
/// A connection that stays silent this long before its greeting gives the card up.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it disconnects the client, and returns once the card is reset.
pub(super) struct Connection {
    socket: Arc<UnixStream>,
    thread: Option<JoinHandle<()>>,
}

impl Connection {
    pub(super) fn start(socket: UnixStream, mut function: Function) -> io::Result<Self> {
        let socket = Arc::new(socket);
        let thread = thread::Builder::new().name("vfio-user".into()).spawn({
            let socket = Arc::clone(&socket);
            move || {
                // It ends in an error whether the client left or broke the framing.
                let _ = converse(&socket, &mut function);
                // In this order, so that a client that sees the end knows that DMA has stopped.
                drop(function);
                let _ = socket.shutdown(Shutdown::Both);
            }
        })?;
        Ok(Self { socket, thread: Some(thread) })
    }

    /// Asks the kernel, which knows of a client's death before the connection's thread does.
    pub(super) fn is_connected(&self) -> bool {
        let mut fds = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Timespec::default()))) != Ok(1)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Answers the greeting that a client is about to send with "busy", without waiting for it.
pub(super) fn refuse(client: &UnixStream) {
    let greeting = Header::new(0, command::VERSION, 0, 0);
    let _ = send(client, refusal(greeting, Errno::BUSY).as_bytes());
}

struct Request {
    header: Header,
    body: Vec<u8>,
    /// An error if some were lost: there were too many, or this process has no room for them.
    fds: Result<Vec<OwnedFd>, Errno>,
}

fn converse(socket: &UnixStream, function: &mut Function) -> io::Result<()> {
    socket.set_read_timeout(Some(GREETING_TIMEOUT))?;
    let Request { header, body, .. } = receive(socket)?;
    let is_greeting = header.command == command::VERSION
        && Version::read_from_prefix(&body).is_ok_and(|(v, _)| v.major == Version::CURRENT.major);
    if !is_greeting {
        return reply(socket, header, Err(Errno::NOTSUP));
    }
    let ours = [Version::CURRENT.as_bytes(), Version::DEFAULT_CAPABILITIES].concat();
    reply(socket, header, Ok(ours))?;

    socket.set_read_timeout(None)?;
    loop {
        let Request { header, body, fds } = receive(socket)?;
        reply(socket, header, fds.and_then(|fds| function.serve(header.command, &body, fds)))?;
    }
}

fn receive(socket: &UnixStream) -> io::Result<Request> {
    let mut header = Header::default();
    let mut fds = Ok(Vec::new());
    receive_exactly(socket, header.as_mut_bytes(), &mut fds)?;
    let body_bytes = header.body_bytes().filter(|_| header.flags & Header::TYPE_MASK == 0);
    let mut body = vec![0; body_bytes.ok_or(io::ErrorKind::InvalidData)?];
    receive_exactly(socket, &mut body, &mut fds)?;
    Ok(Request { header, body, fds })
}

fn receive_exactly(
    socket: &UnixStream,
    mut buffer: &mut [u8],
    fds: &mut Result<Vec<OwnedFd>, Errno>,
) -> io::Result<()> {
    while !buffer.is_empty() {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let parts = &mut [IoSliceMut::new(buffer)];
            rustix::net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer = &mut buffer[received.bytes..];

        if let Ok(kept) = fds {
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    kept.extend(rights);
                }
            }
            if kept.len() > MAX_FDS || received.flags.contains(ReturnFlags::CTRUNC) {
                *fds = Err(Errno::MFILE);
            }
        }
    }
    Ok(())
}

fn reply(socket: &UnixStream, request: Header, outcome: Result<Vec<u8>, Errno>) -> io::Result<()> {
    match outcome {
        _ if request.flags & Header::NO_REPLY != 0 => Ok(()),
        Ok(body) => {
            let header = Header::new(request.id, request.command, Header::REPLY, body.len());
            send(socket, &[header.as_bytes(), &body].concat())
        }
        Err(errno) => send(socket, refusal(request, errno).as_bytes()),
    }
}

fn refusal(request: Header, errno: Errno) -> Header {
    request.refusal(errno.raw_os_error().cast_unsigned())
}

/// `write_all` could raise SIGPIPE in a program that has not ignored it.
fn send(socket: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[retry_on_intr(|| rustix::net::send(socket, bytes, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}
