//! A faulty network for the UDP fallback.
//!
//! Each host has a real address, which its device binds, and a public one, which the relay binds.
//! A packet from A's real address to B's public one goes on from A's public address to B's real
//! one, with the same ports.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use oorandom::Rand64;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uenic::sim::{Faults, PacketKind};

use crate::loopback::{self, Subnet};
use crate::onlooker::Onlooker;
use crate::rig::{Damage, HOSTS, Seen};

const FIRST_REAL_HOST: u8 = 1;
const FIRST_PUBLIC_HOST: u8 = 101;
const LONGEST_DELAY_US: u64 = 1000;
/// A PDS request header and a standard SES header.
const DATA_HEADER_BYTES: usize = 12 + 44;

pub struct Relay(Arc<Mutex<State>>);

pub struct State {
    pub faults: Faults,
    pub damage: Damage,
    pub filter: Box<dyn FnMut(&Seen<'_>) -> bool + Send>,
    pub dead: HashSet<usize>,
    /// With one, it encrypts each packet again for its new addresses.
    pub onlooker: Option<Onlooker>,
    addresses: Addresses,
    random: Rand64,
    started: Instant,
    sockets: HashMap<SocketAddr, Arc<UdpSocket>>,
    listeners: BTreeMap<usize, (u16, Arc<UdpSocket>)>,
    delayed: Vec<(Instant, Datagram)>,
}

enum Addresses {
    V4(Subnet),
    V6,
}

impl Addresses {
    /// Loopback has just one IPv6 address, so this moves the thread to a network of its own.
    #[allow(unsafe_code)]
    fn in_a_namespace() -> Self {
        // SAFETY: no table of descriptors is unshared.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
        let ip = |line: &str| {
            assert!(Command::new("ip").args(line.split(' ')).status().unwrap().success())
        };
        ip("link set lo up");
        for host in
            (0..HOSTS as u8).flat_map(|host| [FIRST_REAL_HOST + host, FIRST_PUBLIC_HOST + host])
        {
            ip(&format!("address add {} dev lo nodad", Self::V6.host(host)));
        }
        Self::V6
    }

    fn host(&self, host: u8) -> IpAddr {
        match self {
            Self::V4(subnet) => subnet.host(host).into(),
            Self::V6 => Ipv6Addr::new(0x2001, 0xDB8, 0, 0, 0, 0, 0, host.into()).into(),
        }
    }
}

#[derive(Clone)]
struct Datagram {
    from: SocketAddr,
    to: SocketAddr,
    bytes: Vec<u8>,
}

impl Relay {
    /// Its thread ends when it is dropped.
    pub fn start(seed: u64, is_ipv6: bool) -> Self {
        let state = Arc::new(Mutex::new(State {
            faults: Faults::default(),
            damage: Damage::default(),
            filter: Box::new(|_| false),
            dead: HashSet::new(),
            onlooker: None,
            addresses: if is_ipv6 {
                Addresses::in_a_namespace()
            } else {
                Addresses::V4(Subnet::claim())
            },
            random: Rand64::new(seed.into()),
            started: Instant::now(),
            sockets: HashMap::new(),
            listeners: BTreeMap::new(),
            delayed: Vec::new(),
        }));
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            while let Some(state) = weak.upgrade() {
                Self(state).turn();
            }
        });
        Self(state)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn real_ip(&self, host: usize) -> IpAddr {
        self.state().address(FIRST_REAL_HOST, host, 0).ip()
    }

    /// Starts taking packets for a host that listens on `port`, and returns its public address.
    pub fn stand_in_for(&self, host: usize, port: u16) -> IpAddr {
        let mut state = self.state();
        let address = state.address(FIRST_PUBLIC_HOST, host, port);
        let socket = state.socket(address).unwrap();
        state.listeners.insert(host, (port, socket));
        address.ip()
    }

    fn turn(&self) {
        let listeners = self.state().listeners.clone();
        let mut descriptors: Vec<_> =
            listeners.values().map(|(_, socket)| PollFd::new(socket, PollFlags::IN)).collect();
        let tv_nsec = if self.state().delayed.is_empty() { 5_000_000 } else { 100_000 };
        let _interrupted = poll(&mut descriptors, Some(&Timespec { tv_sec: 0, tv_nsec }));

        let mut bytes = [0; 9216];
        for (host, (port, socket)) in listeners {
            while let Ok((len, from)) = socket.recv_from(&mut bytes) {
                self.state().forward(from, host, port, &bytes[..len]);
            }
        }
        let (mut state, now) = (self.state(), Instant::now());
        let due: Vec<_> = state.delayed.extract_if(.., |(due, _)| *due <= now).collect();
        due.iter().for_each(|(_, datagram)| state.send(datagram));
    }
}

impl State {
    fn address(&self, first_host: u8, host: usize, port: u16) -> SocketAddr {
        SocketAddr::new(self.addresses.host(first_host + host as u8), port)
    }

    fn socket(&mut self, address: SocketAddr) -> std::io::Result<Arc<UdpSocket>> {
        Ok(Arc::clone(match self.sockets.entry(address) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let socket = loopback::bind(address)?;
                socket.set_nonblocking(true)?;
                entry.insert(Arc::new(socket))
            }
        }))
    }

    fn forward(&mut self, real_from: SocketAddr, to_host: usize, port: u16, bytes: &[u8]) {
        let is_sender =
            |&host: &usize| self.address(FIRST_REAL_HOST, host, 0).ip() == real_from.ip();
        let from_host = (0..HOSTS).find(is_sender).unwrap();
        let public_to = self.address(FIRST_PUBLIC_HOST, to_host, port);
        let opened = self.onlooker.as_ref().and_then(|it| it.open((real_from, public_to), bytes));
        let body = opened.as_ref().map_or_else(
            || {
                let (body, trailer) = bytes.split_last_chunk().unwrap();
                // Sealing again must not repair a trailer that was wrong to begin with.
                assert_eq!(*trailer, loopback::trailer_between(real_from, public_to, body));
                body
            },
            |opened| &opened.body,
        );
        if self.dead.contains(&from_host) {
            return;
        }
        let seen = describe(body, self.started.elapsed());
        if (self.filter)(&seen) || self.dead.contains(&to_host) || self.happens(self.faults.loss) {
            self.damage.lost += 1;
            return;
        }
        let from = self.address(FIRST_PUBLIC_HOST, from_host, real_from.port());
        let to = self.address(FIRST_REAL_HOST, to_host, port);
        let bytes = match &opened {
            Some(opened) => opened.sealed((from, to)),
            None => [body, &loopback::trailer_between(from, to, body)].concat(),
        };
        self.damage_and_send(Datagram { from, to, bytes });
    }

    fn damage_and_send(&mut self, mut datagram: Datagram) {
        if self.happens(self.faults.corrupt) {
            let bit = self.random.rand_range(0..datagram.bytes.len() as u64 * 8);
            datagram.bytes[bit as usize / 8] ^= 1 << (bit % 8);
            self.damage.corrupted += 1;
        }
        if self.happens(self.faults.duplicate) {
            self.send(&datagram);
            self.damage.duplicated += 1;
        }
        if self.happens(self.faults.reorder) {
            let delay = Duration::from_micros(self.random.rand_range(1..LONGEST_DELAY_US));
            self.delayed.push((Instant::now() + delay, datagram));
            self.damage.reordered += 1;
        } else {
            self.send(&datagram);
        }
    }

    /// Another program may hold the source port on all addresses. That path then loses packets.
    fn send(&mut self, Datagram { from, to, bytes }: &Datagram) {
        let sent = self.socket(*from).and_then(|socket| socket.send_to(bytes, to));
        self.damage.lost += u64::from(sent.is_err());
    }

    fn happens(&mut self, chance: f64) -> bool {
        self.random.rand_float() < chance
    }
}

pub fn describe(body: &[u8], time: Duration) -> Seen<'_> {
    let kind = match body[0] >> 3 {
        2..=4 | 6 => PacketKind::Data,
        // A RUDI response, with data or without.
        5 if body[1] & 0x80 != 0 || body[0] & 1 != 0 => PacketKind::Data,
        5 | 7..=9 => PacketKind::Ack,
        10 => PacketKind::Nack,
        11 => PacketKind::Control,
        _ => PacketKind::Other,
    };
    let is_resend = matches!(kind, PacketKind::Data | PacketKind::Control) && body[1] & 0x10 != 0;
    let payload =
        body.get(DATA_HEADER_BYTES..).filter(|_| kind == PacketKind::Data).unwrap_or_default();
    Seen { kind, is_resend, payload, frame_bytes: body.len(), time }
}
