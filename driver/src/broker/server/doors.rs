//! Takes connections, and gives each a thread, so that no client waits for another.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags};

use super::folder::Folder;
use super::session::Seat;
use super::{Core, PanicAlarm};
use crate::broker::name::{ADMIN_SOCKET, TENANT_SOCKET};
use crate::control::RETRY_PAUSE;
use crate::{Error, Result};

/// Each connection costs a thread and a few descriptors. Administrators' do not count.
const MAX_CLIENTS: usize = 4096;
const MAX_CLIENTS_OF_A_USER: usize = 512;

pub(super) struct Doors {
    tenants: UnixListener,
    administrators: UnixListener,
}

struct Client {
    /// It goes with the thread, and its socket with it.
    seat: Weak<Seat>,
    /// `None` for an administrator.
    user: Option<u32>,
    thread: JoinHandle<()>,
}

impl Doors {
    pub(super) fn open(folder: &Folder) -> Result<Self> {
        let administrators = folder.listen(ADMIN_SOCKET, 0o660)?;
        Ok(Self { administrators, tenants: folder.listen(TENANT_SOCKET, 0o666)? })
    }

    /// Returns once the broker stops, and every client has gone.
    pub(super) fn admit_clients(self, core: &Arc<Core>) {
        let (doors, mut clients) =
            ([(&self.administrators, true), (&self.tenants, false)], Vec::new());
        while !core.is_stopping.load(SeqCst) {
            let [first, second] = doors.map(|(door, _)| PollFd::new(door, PollFlags::IN));
            let mut ready = [first, second, PollFd::new(&core.stop, PollFlags::IN)];
            let _ = rustix::event::poll(&mut ready, None);
            clients.retain(|client: &Client| !client.thread.is_finished());
            for (&(door, is_administrator), ready) in doors.iter().zip(&ready) {
                match (!ready.revents().is_empty()).then(|| door.accept()) {
                    Some(Ok((socket, _))) => seat(core, &mut clients, socket, is_administrator),
                    // Out of descriptors, most likely.
                    Some(Err(_)) => thread::sleep(RETRY_PAUSE),
                    None => {}
                }
            }
        }
        for (door, name) in [(self.tenants, TENANT_SOCKET), (self.administrators, ADMIN_SOCKET)] {
            // Closing would not do while a forked child holds a copy.
            let _ = rustix::net::shutdown(door, rustix::net::Shutdown::Both);
            let _ = std::fs::remove_file(core.folder.path.join(name));
        }
        let seats = clients.iter().filter_map(|client| client.seat.upgrade());
        seats.for_each(|seat| seat.dismiss("the broker has stopped"));
        clients.into_iter().for_each(|client| _ = client.thread.join());
    }
}

fn seat(core: &Arc<Core>, clients: &mut Vec<Client>, socket: UnixStream, is_administrator: bool) {
    let Some(seat) = Seat::new(socket, is_administrator).map(Arc::new) else { return };
    let user = (!is_administrator).then_some(seat.peer.uid);
    let of_user = clients.iter().filter(|client| client.user == user).count();
    let is_crowded =
        user.is_some() && (of_user >= MAX_CLIENTS_OF_A_USER || clients.len() >= MAX_CLIENTS);
    let converse = {
        let (core, seat) = (Arc::clone(core), Arc::clone(&seat));
        move || {
            let _alarm = PanicAlarm(&core);
            seat.converse(&core);
        }
    };
    match (!is_crowded).then(|| thread::Builder::new().name("uenic-client".into()).spawn(converse)) {
        Some(Ok(thread)) => clients.push(Client { seat: Arc::downgrade(&seat), user, thread }),
        Some(Err(cause)) => seat.turn_away(Error::os("start a thread in the broker")(cause)),
        None => seat.turn_away(Error::Unavailable {
            device: String::new(),
            cause: format!(
                "the broker takes {MAX_CLIENTS_OF_A_USER} connections of one user and {MAX_CLIENTS} in all, and has {of_user} and {}",
                clients.len()
            ),
            remedy: "close some first".into(),
        }),
    }
}
