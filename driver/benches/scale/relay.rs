//! Gives each peer of a hub a loopback address and a socket of its own, and loses some packets.
//!
//! The hub and the peer both send to that *door*, and each sees the other's packets come from it.

use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use oorandom::Rand32;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use slab::Slab;
use uenic::Address;

use crate::{Outcome, loopback};

/// Devices at these addresses are told apart by their blocks of ports.
pub const HUB: &str = "udp:127.0.0.1:0";
pub const PEER: &str = "udp:127.0.0.2:0";
/// The first of a block, as it must be for devices with ports of their own.
const PORT: u16 = 4800;

pub struct Relay {
    hub: SocketAddrV4,
    set: OwnedFd,
    /// Each door's socket and address, and the device behind it.
    doors: Mutex<Slab<(UdpSocket, SocketAddrV4, SocketAddrV4)>>,
    opened: AtomicU64,
    pub lost: AtomicU64,
}

/// Closes when it is dropped.
pub struct Door {
    relay: Arc<Relay>,
    key: usize,
    ip: Ipv4Addr,
}

fn socket_of(address: Address) -> SocketAddrV4 {
    let SocketAddr::V4(socket) = (address.ip, address.port).into() else { panic!("not IPv4") };
    socket
}

impl Relay {
    /// Its thread runs until the process ends.
    pub fn start(hub: Address, loss: f32) -> Outcome<Arc<Self>> {
        let (set, (doors, opened, lost)) =
            (epoll::create(CreateFlags::CLOEXEC)?, Default::default());
        let relay = Arc::new(Self { hub: socket_of(hub), set, doors, opened, lost });
        let own = Arc::clone(&relay);
        std::thread::spawn(move || own.forward(loss));
        Ok(relay)
    }

    /// Opens a door to the device that has `peer`, at an address that none has had for 65,536 doors.
    pub fn door(self: &Arc<Self>, peer: Address) -> Outcome<Door> {
        let [.., high, low] = self.opened.fetch_add(1, Relaxed).to_be_bytes();
        let ip = Ipv4Addr::new(127, 64 + (std::process::id() % 64) as u8, high, low);
        let socket = loopback::bind((ip, PORT))
            .map_err(|cause| format!("each peer takes a socket, and {ip} gets none: {cause}"))?;
        socket.set_nonblocking(true)?;
        let mut doors = self.doors.lock().unwrap();
        epoll::add(
            &self.set,
            &socket,
            EventData::new_u64(doors.vacant_key() as u64),
            EventFlags::IN,
        )?;
        let key = doors.insert((socket, SocketAddrV4::new(ip, PORT), socket_of(peer)));
        Ok(Door { relay: Arc::clone(self), key, ip })
    }

    fn forward(&self, loss: f32) {
        let (mut random, mut packet) = (Rand32::new(1), vec![0; 1 << 16]);
        let mut events = [MaybeUninit::<Event>::uninit(); 256];
        loop {
            let Ok((ready, _)) = epoll::wait(&self.set, &mut events, None) else { continue };
            let doors = self.doors.lock().unwrap();
            for (socket, own, peer) in
                ready.iter().filter_map(|it| doors.get({ it.data }.u64() as usize))
            {
                let Ok((len, from)) = socket.recv_from(&mut packet) else { continue };
                let Some((body, trailer)) = packet[..len].split_last_chunk_mut() else { continue };
                if random.rand_float() < loss {
                    self.lost.fetch_add(1, Relaxed);
                    continue;
                }
                let to = if from.ip() == *self.hub.ip() { *peer } else { self.hub };
                *trailer = loopback::trailer(*own, to, body);
                // A refusal is one more loss.
                let _ = socket.send_to(&packet[..len], to);
            }
        }
    }
}

impl Door {
    /// How the other side reaches `endpoint`.
    pub fn to(&self, mut endpoint: Address) -> Address {
        (endpoint.ip, endpoint.port) = (self.ip.into(), PORT);
        endpoint
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.relay.doors.lock().unwrap().remove(self.key);
    }
}
