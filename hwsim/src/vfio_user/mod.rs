//! Shows a card to another process, such as the driver or QEMU, as a PCI function over vfio-user.

mod config;
mod connection;
mod function;
mod memory;
mod messages;
#[cfg(test)]
mod tests;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use self::connection::Connection;
use self::function::Function;
use crate::{CardId, Live};

/// The pause after a call that failed for want of descriptors or memory.
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// Serves one card to one client at a time, until it is dropped.
///
/// When a client leaves, however it leaves, the card is reset and loses that client's mappings
/// and vectors.
#[derive(Debug)]
pub struct VfioUserServer {
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl VfioUserServer {
    /// Starts accepting clients.
    pub fn start(live: Live, card: CardId, listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (stop, stopped) = UnixStream::pair()?;
        let thread = thread::Builder::new()
            .name("vfio-user-accept".into())
            .spawn(move || accept_clients(&live, card, &listener, &stopped))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for VfioUserServer {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(std::net::Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn accept_clients(live: &Live, card: CardId, listener: &UnixListener, stopped: &UnixStream) {
    let mut owner: Option<Connection> = None;
    loop {
        let mut fds = [PollFd::new(stopped, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
        let _ = rustix::event::poll(&mut fds, None);
        if !fds[0].revents().is_empty() {
            return;
        }
        match listener.accept() {
            Ok((client, _)) if owner.as_ref().is_some_and(Connection::is_connected) => {
                connection::refuse(&client);
            }
            Ok((client, _)) => {
                // This waits until the last owner's card is reset, so the next never sees it half done.
                drop(owner.take());
                owner = Connection::start(client, Function::new(live.clone(), card)).ok();
            }
            Err(_) => thread::sleep(RETRY_AFTER),
        }
    }
}
