//! One client's connection, and who that client is.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use parking_lot::FairMutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::Core;
use super::books::Books;
use crate::broker::protocol::Denial;
use crate::control::channel::Channel;
use crate::control::place::{Peer, ROOT, own_uid};
use crate::policy::Credentials;
use crate::{Error, Result};

/// Among a process's flags in `/proc/PID/stat`.
const PF_EXITING: u64 = 4;
const FLAGS_FIELD_AFTER_NAME: usize = 6;

/// One user's connections take this before the books, so that they all count as one in the queue.
pub(super) type Turn = Arc<FairMutex<()>>;

pub(super) struct Seat {
    pub(super) channel: Channel,
    pub(super) peer: Peer,
    /// It came by the administrators' socket.
    pub(super) is_administrator: bool,
    /// Why the broker has ended the conversation.
    pub(super) farewell: OnceLock<String>,
    turn: Turn,
}

impl Seat {
    pub(super) fn new(socket: UnixStream, peer: Peer, is_administrator: bool, turn: Turn) -> Self {
        Self {
            channel: Channel::new(socket),
            peer,
            is_administrator,
            farewell: OnceLock::new(),
            turn,
        }
    }

    /// Root and the broker's own user could take the device anyway.
    pub(super) fn is_privileged(&self) -> bool {
        [ROOT, own_uid()].contains(&self.peer.uid)
    }

    /// Refused once the process that connected has begun to exit: its cgroup may then read as `/`,
    /// or its id be another's, and whoever has the socket would escape the limits.
    pub(super) fn credentials(&self) -> Result<Credentials> {
        let Peer { uid, pid } = self.peer;
        let who = Credentials::of_process(uid, pid)?;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.rsplit_once(')').map_or("", |(_, fields)| fields);
        let flags =
            fields.split_whitespace().nth(FLAGS_FIELD_AFTER_NAME).and_then(|it| it.parse().ok());
        let is_same_process = match getsockopt(&self.channel, sockopt::PeerPidfd) {
            Ok(process) => {
                let mut ended = [PollFd::new(&process, PollFlags::IN)];
                rustix::event::poll(&mut ended, Some(&Timespec::default())) == Ok(0)
            }
            // Before Linux 6.5 there is only the id.
            Err(nix::Error::ENOPROTOOPT) => true,
            Err(_) => false,
        };
        match flags.is_some_and(|flags: u64| flags & PF_EXITING == 0) && is_same_process {
            true => Ok(who),
            false => Err(Error::os(format!("find the cgroup of process {pid}"))(Errno::SRCH)),
        }
    }

    pub(super) fn with_books<T>(&self, core: &Core, act: impl FnOnce(&mut Books) -> T) -> T {
        let _turn = self.turn.lock();
        act(&mut core.books.lock())
    }

    /// Has its thread end the conversation.
    pub(super) fn dismiss(&self, cause: &str) {
        let _ = self.farewell.set(cause.into());
        self.channel.end();
    }

    pub(super) fn turn_away(&self, error: Error) {
        let _ = self.channel.send(&Err::<(), Denial>(error.into()), &[], Duration::ZERO);
    }
}
