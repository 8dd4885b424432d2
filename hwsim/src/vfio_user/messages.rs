//! DMA by message, for memory that the client has no file for.

use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};
use uenic_regs::vfio_user::{DmaAccess, Header, command};
use zerocopy::IntoBytes;

use crate::IndirectMemory;

/// The whole world waits for the answer, so this is less than other clients wait for theirs.
const PATIENCE: Duration = Duration::from_secs(3);

/// A client that refuses, stalls or talks nonsense gives its card a DMA fault.
pub(super) struct MessageMemory {
    socket: OwnedFd,
    patience: Duration,
}

impl MessageMemory {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self { socket, patience: PATIENCE }
    }

    /// Sends `data`, and fills `answer`. One of them is empty.
    fn exchange(&self, command: u16, iova: u64, data: &[u8], answer: &mut [u8]) -> Option<()> {
        let access = DmaAccess { iova, len_bytes: (data.len() + answer.len()) as u64 };
        let header =
            |flags, data_bytes| Header::new(0, command, flags, size_of::<DmaAccess>() + data_bytes);
        let request = header(0, data.len());
        let parts = [request.as_bytes(), access.as_bytes(), data].map(IoSlice::new);
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        rustix::net::sendmsg(&self.socket, &parts, &mut SendAncillaryBuffer::default(), flags)
            .ok()?;

        let expected = [header(Header::REPLY, answer.len()).as_bytes(), access.as_bytes()].concat();
        // One byte more shows a reply that is too long.
        let mut reply = vec![0; expected.len() + answer.len() + 1];
        let Some(len_bytes) = self.receive(&mut reply) else {
            // A late answer must not pass for that of a later request.
            let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
            return None;
        };
        let bytes = reply[..len_bytes].strip_prefix(&expected[..])?;
        (bytes.len() == answer.len()).then(|| answer.copy_from_slice(bytes))
    }

    fn receive(&self, reply: &mut [u8]) -> Option<usize> {
        let deadline = Instant::now() + self.patience;
        loop {
            let left = Timespec::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
            let _ =
                rustix::event::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&left));
            match rustix::net::recv(&self.socket, &mut *reply, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                received => return received.ok().map(|(len_bytes, _)| len_bytes),
            }
        }
    }
}

fn addresses_from(iova: u64) -> impl Iterator<Item = u64> {
    (iova..=u64::MAX).step_by(DmaAccess::MAX_BYTES)
}

impl IndirectMemory for MessageMemory {
    fn read(&self, iova: u64, into: &mut [u8]) -> bool {
        (into.chunks_mut(DmaAccess::MAX_BYTES).zip(addresses_from(iova)))
            .all(|(part, iova)| self.exchange(command::DMA_READ, iova, &[], part).is_some())
    }

    fn write(&self, iova: u64, bytes: &[u8]) -> bool {
        (bytes.chunks(DmaAccess::MAX_BYTES).zip(addresses_from(iova)))
            .all(|(part, iova)| self.exchange(command::DMA_WRITE, iova, part, &mut []).is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use super::*;

    /// Reads four bytes at address 8 from a client that has sent `reply`, if any.
    fn read_after(reply: Option<Vec<u8>>) -> Option<[u8; 4]> {
        let (socket, client) = UnixDatagram::pair().unwrap();
        if let Some(reply) = reply {
            client.send(&reply).unwrap();
        }
        let memory = MessageMemory { socket: socket.into(), patience: Duration::from_millis(20) };
        let mut bytes = [0; 4];
        memory.read(8, &mut bytes).then_some(bytes)
    }

    #[test]
    fn only_the_exact_answer_is_believed() {
        let good = Header::new(0, command::DMA_READ, Header::REPLY, 20);
        let reply = |header: Header, iova, data: &[u8]| {
            Some([header.as_bytes(), DmaAccess { iova, len_bytes: 4 }.as_bytes(), data].concat())
        };
        assert_eq!(read_after(reply(good, 8, b"abcd")), Some(*b"abcd"));
        for bad in [
            None,
            Some(good.refusal(14).as_bytes().into()),
            reply(good, 12, b"abcd"),
            reply(good, 8, b"abc"),
            reply(good, 8, b"abcdefgh"),
        ] {
            assert_eq!(read_after(bad), None);
        }
    }
}
