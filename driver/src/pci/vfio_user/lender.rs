//! Answers a server's reads and writes of the application's own memory, which has no file to share.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown, SocketFlags, SocketType,
};
use uenic_regs::vfio_user::{DmaAccess, Header, MAX_BODY_BYTES, command};
use zerocopy::{FromBytes, IntoBytes};

use crate::device::fork::Withheld;
use crate::pci::loans::Loans;

/// Its thread ends when it is dropped.
pub(super) struct Lender {
    pub(super) loans: Arc<Loans>,
    socket: Arc<Withheld<OwnedFd>>,
    thread: Option<JoinHandle<()>>,
}

impl Lender {
    /// Also returns the server's end of the socket.
    pub(super) fn start() -> io::Result<(Self, OwnedFd)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, theirs) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        let (socket, loans) = (Arc::new(Withheld::new(ours)), Arc::new(Loans::default()));
        let thread = thread::Builder::new().name("uenic-dma".into()).spawn({
            let (socket, loans) = (Arc::clone(&socket), Arc::clone(&loans));
            move || _ = serve(&socket, &loans)
        })?;
        Ok((Self { loans, socket, thread: Some(thread) }, theirs))
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Returns once either end has closed.
fn serve(socket: &OwnedFd, loans: &Loans) -> Option<()> {
    let mut request = vec![0; size_of::<Header>() + MAX_BODY_BYTES];
    let mut data = vec![0; DmaAccess::MAX_BYTES];
    loop {
        let (len_bytes, _) =
            retry_on_intr(|| rustix::net::recv(socket, &mut request[..], RecvFlags::empty()))
                .ok()?;
        let (header, body) = Header::read_from_prefix(&request[..len_bytes]).ok()?;
        let (reply, access, data) = match access(loans, header.command, body, &mut data) {
            Some(data) => {
                let access = &body[..size_of::<DmaAccess>()];
                let body_bytes = access.len() + data.len();
                (Header::new(header.id, header.command, Header::REPLY, body_bytes), access, data)
            }
            None => (header.refusal(Errno::FAULT.raw_os_error().cast_unsigned()), &[][..], &[][..]),
        };
        let parts = [reply.as_bytes(), access, data].map(IoSlice::new);
        let mut control = SendAncillaryBuffer::default();
        retry_on_intr(|| rustix::net::sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL))
            .ok()?;
    }
}

/// Returns the reply's data, if the request is allowed.
fn access<'a>(loans: &Loans, command: u16, body: &[u8], data: &'a mut [u8]) -> Option<&'a [u8]> {
    let (DmaAccess { iova, len_bytes }, written) = DmaAccess::read_from_prefix(body).ok()?;
    let data = data.get_mut(..usize::try_from(len_bytes).ok()?)?;
    match command {
        command::DMA_READ => loans.read(iova, data).then_some(data),
        command::DMA_WRITE if written.len() == data.len() => {
            loans.write(iova, written).then_some(&[])
        }
        _ => None,
    }
}
