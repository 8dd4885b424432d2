//! Takes the connections to one socket, and gives each a thread, so that no client waits for another.

use std::os::unix::net::UnixListener;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags};

use super::folder::Folder;
use super::seat::{Seat, Turn};
use super::{Core, PanicAlarm};
use crate::broker::name::{ADMIN_SOCKET, TENANT_SOCKET};
use crate::control::RETRY_PAUSE;
use crate::control::place::peer_of;
use crate::device::fork::Withheld;
use crate::{Error, Result};

/// Each connection costs a thread and a few descriptors.
const MAX_CLIENTS: usize = 4096;
const MAX_CLIENTS_OF_A_USER: usize = 512;
const MAX_CLOSING: usize = 1024;

pub(super) struct Door {
    listener: Withheld<UnixListener>,
    name: &'static str,
    clients: Vec<Client>,
}

struct Client {
    /// It goes with the thread, and its socket with it.
    seat: Weak<Seat>,
    user: u32,
    turn: Turn,
    thread: JoinHandle<()>,
}

impl Door {
    /// The administrators', and the tenants'.
    pub(super) fn open_both(folder: &Folder) -> Result<[Self; 2]> {
        Ok([Self::open(folder, ADMIN_SOCKET, 0o660)?, Self::open(folder, TENANT_SOCKET, 0o666)?])
    }

    fn open(folder: &Folder, name: &'static str, mode: u32) -> Result<Self> {
        Ok(Self { listener: Withheld::new(folder.listen(name, mode)?), name, clients: Vec::new() })
    }

    /// Returns once the broker stops, and every client has gone.
    pub(super) fn admit_clients(mut self, core: &Arc<Core>) {
        // Closing a socket also closes any descriptors that the client has sent, which may block.
        let (closer, turned_away) = mpsc::sync_channel(MAX_CLOSING);
        let close = move || turned_away.into_iter().for_each(drop);
        // Without the thread, they are closed here.
        let _ = thread::Builder::new().name("uenic-closer".into()).spawn(close);
        while !core.is_stopping.load(SeqCst) {
            let mut ready = [
                PollFd::new(&self.listener, PollFlags::IN),
                PollFd::new(&core.stop, PollFlags::IN),
            ];
            let _ = rustix::event::poll(&mut ready, None);
            self.clients.retain(|client| !client.thread.is_finished());
            if self.admit_one(core, &closer).is_none() {
                // Out of descriptors, most likely.
                thread::sleep(RETRY_PAUSE);
            }
        }
        // Closing would not do while a forked child holds a copy.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = std::fs::remove_file(core.folder.path.join(self.name));
        let seats = self.clients.iter().filter_map(|client| client.seat.upgrade());
        seats.for_each(|seat| seat.dismiss("the broker has stopped"));
        self.clients.into_iter().for_each(|client| _ = client.thread.join());
    }

    fn admit_one(&mut self, core: &Arc<Core>, closer: &SyncSender<Arc<Seat>>) -> Option<()> {
        let (socket, _) = self.listener.accept().ok()?;
        let peer = peer_of(&socket)?;
        let of_user = || self.clients.iter().filter(|client| client.user == peer.uid);
        let turn = of_user().next().map_or_else(Turn::default, |client| Arc::clone(&client.turn));
        let seat = Arc::new(Seat::new(socket, peer, self.name == ADMIN_SOCKET, Arc::clone(&turn)));
        let (own, all) = (of_user().count(), self.clients.len());
        if own >= MAX_CLIENTS_OF_A_USER || all >= MAX_CLIENTS {
            seat.turn_away(Error::Unavailable {
                device: String::new(),
                cause: format!(
                    "the broker takes {MAX_CLIENTS_OF_A_USER} connections of one user and {MAX_CLIENTS} in all, and has {own} and {all}"
                ),
                remedy: "close some first".into(),
            });
            return closer.send(seat).ok();
        }
        let (core, weak) = (Arc::clone(core), Arc::downgrade(&seat));
        let thread = thread::Builder::new().name("uenic-client".into()).spawn(move || {
            let _alarm = PanicAlarm(&core);
            seat.converse(&core);
        });
        self.clients.push(Client { seat: weak, user: peer.uid, turn, thread: thread.ok()? });
        Some(())
    }
}
