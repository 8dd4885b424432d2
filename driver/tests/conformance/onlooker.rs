//! Watches the network of a keyed job, with its keys. Whatever else a case checks, it fails if a
//! packet went in clear, or if a key and an IV came together twice.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use uenic::JobKeys;
use uenic_firmware::wire::net::{self, CRC_PREFIX_BYTES, Content, Datagram};
use uenic_firmware::wire::tss::{HEADER_BYTES, Header, ICV_BYTES};
use uenic_tss::{Key, PacketKey, Source};

use crate::loopback::UET_PORT;

/// Keys 0 and 1. Every job starts with the first.
pub const KEYS: [[u8; 32]; 2] =
    [*b"\x01the key that each job has first", *b"\x02and the one that comes after it"];

/// From the lines of a key file, in which OLD and NEW stand for the [`KEYS`].
pub fn keys(lines: &str) -> JobKeys {
    let [old, new] = KEYS.map(|key| key.map(|byte| format!("{byte:02x}")).concat());
    JobKeys::parse(lines.replace("OLD", &old).replace("NEW", &new)).unwrap()
}

#[derive(Clone, Default)]
pub struct Onlooker(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    /// Each IV, after a fingerprint of its key.
    used: HashSet<([u8; ICV_BYTES], [u8; 12])>,
    repeated: usize,
    unreadable: usize,
    by_key: [usize; 2],
}

/// A packet that has been decrypted.
pub struct Opened {
    pub body: Vec<u8>,
    header: Header,
    key: usize,
}

/// The key of a packet, and what its ICV covers ahead of its body.
fn protection(
    (source, destination): (SocketAddr, SocketAddr),
    Opened { body, header, key }: &Opened,
) -> (PacketKey, Vec<u8>) {
    let port_block = (destination.port() != UET_PORT).then_some(source.port() & !15);
    let sender = Source { ip: source.ip(), port_block, identifier: None };
    let payload_bytes = (HEADER_BYTES + body.len() + ICV_BYTES) as u16;
    let (mut prefix, mut start) = ([0; CRC_PREFIX_BYTES], [0; HEADER_BYTES]);
    let datagram = Datagram { source, destination, payload_bytes, traffic_class: 0 };
    let at = datagram.write_crc_prefix(&mut prefix);
    header.emit(&mut start);
    (PacketKey::new(&Key::new(&KEYS[*key]), &sender, header), [&prefix[at..], &start].concat())
}

impl Opened {
    /// The UDP payload that it would have had between these addresses.
    pub fn sealed(&self, ends: (SocketAddr, SocketAddr)) -> Vec<u8> {
        let ((key, clear), mut body) = (protection(ends, self), self.body.clone());
        let icv = key.encrypt(&self.header, &clear, &mut body);
        [&clear[clear.len() - HEADER_BYTES..], &body, &icv].concat()
    }
}

impl Onlooker {
    /// Takes note of a UDP payload, as its sender sent it.
    pub fn open(&self, ends: (SocketAddr, SocketAddr), packet: &[u8]) -> Option<Opened> {
        let mut record = self.0.lock().unwrap();
        let with_key = |key: usize| {
            let (header, sealed) = Header::parse(packet).ok()?;
            let plain_bytes = sealed.len().checked_sub(ICV_BYTES)?;
            let opened = Opened { body: sealed[..plain_bytes].into(), header, key };
            let ((key, clear), mut body) = (protection(ends, &opened), sealed.to_vec());
            key.decrypt(&header, &clear, &mut body).then_some(())?;
            body.truncate(plain_bytes);
            let fingerprint = key.encrypt(&Header { count: 0, ..header }, &[], &mut []);
            Some((Opened { body, ..opened }, (fingerprint, key.iv(&header))))
        };
        let Some((opened, key_and_iv)) = (0..KEYS.len()).find_map(with_key) else {
            record.unreadable += 1;
            return None;
        };
        record.repeated += usize::from(!record.used.insert(key_and_iv));
        record.by_key[opened.key] += 1;
        Some(opened)
    }

    /// The same for a frame, which may be a neighbour's query too.
    pub fn open_frame(&self, frame: &[u8]) -> Option<Opened> {
        let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len()) else { return None };
        let packet = &frame[datagram.payload_offset()..][..datagram.payload_bytes.into()];
        self.open((datagram.source, datagram.destination), packet)
    }

    /// How many packets there have been under each key.
    pub fn by_key(&self) -> [usize; 2] {
        self.0.lock().unwrap().by_key
    }

    /// Forgives the packets so far that were not encrypted, and returns their number.
    pub fn take_unreadable(&self) -> usize {
        std::mem::take(&mut self.0.lock().unwrap().unreadable)
    }

    pub fn assert_content(&self) {
        let record = self.0.lock().unwrap();
        assert_eq!(record.unreadable, 0, "packets were not encrypted with the job's keys");
        assert_eq!(record.repeated, 0, "a key and an IV were used twice");
    }
}

#[test]
fn it_notices_a_repeated_iv_and_a_clear_packet() {
    let ends = ("192.0.2.1:61440".parse().unwrap(), "192.0.2.2:4793".parse().unwrap());
    let onlooker = Onlooker::default();
    for (count, key, body) in [(5, 0, b"one"), (6, 0, b"one"), (5, 1, b"one"), (5, 0, b"two")] {
        assert_eq!(onlooker.0.lock().unwrap().repeated, 0);
        let header = Header { has_second_key: false, domain: 1, source: None, count };
        onlooker.open(ends, &Opened { body: body.into(), header, key }.sealed(ends)).unwrap();
    }
    assert_eq!(onlooker.0.lock().unwrap().repeated, 1);
    assert!(onlooker.open(ends, &[0x38; 40]).is_none() && onlooker.take_unreadable() == 1);
}
