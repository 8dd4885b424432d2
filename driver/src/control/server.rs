//! The owner's side of a control socket: a thread that accepts, and one for each client.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags};
use serde_json::Value;

use super::channel::{Broken, Channel};
use super::place::{self, Place, ROOT};
use super::protocol::{Hello, MAX_REQUEST_BYTES, Refusal, Reply, VERSION};
use super::{Owner, RETRY_PAUSE, Visit};
use crate::device::fork::{Origin, Withheld};

const MAX_CLIENTS: usize = 32;
/// How long a client may take over one frame, in either direction.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_millis(10);
/// In [`Seat::claim`], for a client that would lose a lease or a tap with its connection.
const HOLDS_SOMETHING: u64 = u64::MAX;

/// Serves until it is dropped, which waits only for the requests that are being carried out.
pub(crate) struct Server {
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

/// Takes its name with it when it goes.
struct Listener {
    socket: Withheld<UnixListener>,
    file: Option<PathBuf>,
}

struct Seat {
    channel: Channel,
    /// Of all clients, the one with the least is sent away to make room: 0 before its hello, and
    /// then the time of its latest request.
    claim: AtomicU64,
}

impl Server {
    pub(crate) fn start(owner: &Arc<Owner>, place: &Place) -> io::Result<Self> {
        let (stop, stopped) = UnixStream::pair()?;
        let (socket, file) = place.listen()?;
        let (listener, owner) =
            (Listener { socket: Withheld::new(socket), file }, Arc::clone(owner));
        let thread = thread::Builder::new()
            .name("uenic-control".into())
            .spawn(move || accept_clients(listener, &stopped, &owner))?;
        Ok(Self { stop, thread: Some(thread), origin: Origin::here() })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return std::mem::forget(self.thread.take());
        }
        let _ = self.stop.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Closing would not do while a forked child holds a copy.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        let _ = self.file.as_ref().map(std::fs::remove_file);
    }
}

fn accept_clients(listener: Listener, stopped: &UnixStream, owner: &Arc<Owner>) {
    // An application that blocks a signal to wait for it must not have it delivered here.
    let _ = SigSet::all().thread_block();
    let mut clients: Vec<(Arc<Seat>, JoinHandle<()>)> = Vec::new();
    let start = Instant::now();
    loop {
        let mut fds =
            [PollFd::new(stopped, PollFlags::IN), PollFd::new(&listener.socket, PollFlags::IN)];
        let _ = rustix::event::poll(&mut fds, None);
        if !fds[0].revents().is_empty() {
            break;
        }
        let Ok((socket, _)) = listener.socket.accept() else {
            thread::sleep(RETRY_PAUSE);
            continue;
        };
        let peer = place::peer_of(&socket).filter(|peer| is_admitted(peer.uid, place::own_uid()));
        let seat = Arc::new(Seat { channel: Channel::new(socket), claim: 0.into() });
        let Some(peer) = peer else {
            turn_away(&seat.channel, another_users());
            // Anyone can connect, so a flood of this must cost the application little.
            thread::sleep(Duration::from_millis(1));
            continue;
        };
        make_room(&mut clients);
        let (theirs, owner) = (Arc::clone(&seat), Arc::clone(owner));
        let serve = move || {
            let _ = converse(&theirs, &owner, peer.pid, start);
            theirs.channel.hang_up();
        };
        match thread::Builder::new().name("uenic-visit".into()).spawn(serve) {
            Ok(thread) => clients.push((seat, thread)),
            Err(_) => turn_away(&seat.channel, Refusal::Leaving { has_successor: false }),
        }
    }
    drop(listener);
    clients.iter().for_each(|(seat, _)| seat.channel.end());
    clients.into_iter().for_each(|(_, thread)| _ = thread.join());
}

fn is_admitted(client_uid: u32, owner_uid: u32) -> bool {
    client_uid == owner_uid || client_uid == ROOT
}

pub(super) fn another_users() -> Refusal {
    Refusal::Forbidden {
        cause: "another user's program has it open".into(),
        remedy: "run the command as that user".into(),
    }
}

/// A client that is sent away connects again when it next has a request. Only a few hold
/// something, since there is one lease and the taps' rings are limited.
fn make_room(clients: &mut Vec<(Arc<Seat>, JoinHandle<()>)>) {
    clients.retain(|(_, thread)| !thread.is_finished());
    let weakest = (0..clients.len()).min_by_key(|&index| clients[index].0.claim.load(Relaxed));
    if let Some(index) = weakest.filter(|_| clients.len() >= MAX_CLIENTS) {
        let (seat, thread) = clients.remove(index);
        seat.channel.end();
        let _ = thread.join();
    }
}

fn turn_away(channel: &Channel, refusal: Refusal) {
    let _ = channel.send(&Err::<Value, _>(refusal), &[], Duration::ZERO);
}

fn respond(channel: &Channel, answer: Result<Reply, Refusal>) -> Result<(), Broken> {
    match answer {
        Ok(Reply { value, bytes }) => channel.send(&Ok::<_, Refusal>(value), &bytes, PATIENCE),
        Err(refusal) => channel.send(&Err::<Value, _>(refusal), &[], PATIENCE),
    }
}

fn converse(seat: &Seat, owner: &Arc<Owner>, pid: u32, start: Instant) -> Result<(), Broken> {
    let channel = &seat.channel;
    let hello = channel.receive(MAX_REQUEST_BYTES, PATIENCE)?;
    match serde_json::from_slice(&hello.json) {
        Ok(Hello { version: VERSION }) => {}
        Ok(Hello { version }) => {
            return respond(channel, Err(other_release(&format!("protocol {version}"))));
        }
        Err(_) => return respond(channel, Err(other_release("this"))),
    }
    let mut visit = Visit::new(Arc::clone(owner), pid);
    let mut answer = Ok(Reply::of(owner.welcome()));
    let mut busy = Duration::ZERO;
    loop {
        let now = start.elapsed().as_nanos() as u64;
        seat.claim.store(if visit.holds_something() { HOLDS_SOMETHING } else { now }, Relaxed);
        respond(channel, answer)?;
        // However fast a client asks, it leaves the application the device half of the time.
        thread::sleep(busy.min(LONGEST_REST));
        channel.await_frame();
        if channel.is_ending() {
            return respond(channel, Err(owner.claims.farewell()));
        }
        let request = channel.receive(MAX_REQUEST_BYTES, PATIENCE)?;
        let began = Instant::now();
        answer = match serde_json::from_slice(&request.json) {
            Ok(request) => visit.answer(&request),
            Err(_) => Err(other_release("this")),
        };
        busy = if owner.is_application { began.elapsed() } else { Duration::ZERO };
    }
}

fn other_release(what: &str) -> Refusal {
    Refusal::Unavailable {
        cause: format!(
            "its owner, built with uenic {} (control protocol {VERSION}), does not understand {what}",
            env!("CARGO_PKG_VERSION")
        ),
        remedy: "use the tool of that release".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_root_and_the_owners_user_are_admitted() {
        assert!(is_admitted(1000, 1000) && is_admitted(ROOT, 1000));
        assert!(!is_admitted(1001, 1000) && !is_admitted(1000, ROOT));
    }
}
