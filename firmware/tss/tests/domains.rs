//! What a device's domains let out and in.

use std::collections::HashSet;

use uenic_firmware::datapath::Refusal;
use uenic_firmware::wire::TRAILER_BYTES;
use uenic_firmware::wire::net::{CRC_PREFIX_BYTES, Datagram, Hop};
use uenic_firmware::wire::tss::{HEADER_BYTES, Header};
use uenic_tss::{DOMAINS, Domains, Full, Key, KeySet, LEASED_COUNTS, PacketKey, Sealer, Source};

const JOB: u32 = 7;
const OTHER_JOB: u32 = 8;
const NEAR: &str = "192.0.2.1:61440";
const FAR: &str = "192.0.2.2:4793";
const ACK: &[u8] = &[0x38, 0, 0, 0, 0, 0, 0, 0x2A, 2, 0, 0, 7];
/// The PDS headers of RUD, RUDI and UUD, each ahead of a standard request.
const CARRIERS: [&[u8]; 3] = [
    &[0x11, 0x80, 0xFF, 0xFF, 0, 0, 0, 1, 0, 1, 0, 1],
    &[0x21, 0x80, 0, 0, 0, 0, 0, 1],
    &[0x31, 0x80, 0, 0],
];

fn keys(numbers: [Option<u8>; 2], sends_second: bool) -> KeySet {
    KeySet { keys: numbers.map(|byte| byte.map(|byte| Key::new(&[byte; _]))), sends_second }
}

/// With key 1 for [`JOB`], and key 2 for [`OTHER_JOB`].
fn device(port_block: Option<u16>) -> Domains {
    let mut domains = Domains::new(port_block);
    domains.lease(1000);
    domains.set(JOB, &keys([Some(1), None], false)).unwrap();
    domains.set(OTHER_JOB, &keys([Some(2), None], false)).unwrap();
    domains
}

fn request(carrier: &[u8], job: u32, is_relative: bool) -> Vec<u8> {
    let start = [5, if is_relative { 0x0B } else { 0x03 }, 0, 1];
    [carrier, &start, &job.to_be_bytes(), &[0; 36]].concat()
}

#[derive(Clone)]
struct Packet(Datagram, Vec<u8>);

fn headers(from: &str, body: &[u8]) -> Datagram {
    let (source, destination) = (from.parse().unwrap(), FAR.parse().unwrap());
    let payload_bytes = (body.len() + TRAILER_BYTES) as u16;
    Sealer::grown(&Datagram { source, destination, payload_bytes, traffic_class: 0 })
}

fn send_from(from: &str, domains: &mut Domains, job: u32, body: &[u8]) -> Option<Packet> {
    let mut packet = Packet(headers(from, body), Vec::new());
    domains.sealer(domains.number_of(job), body)?.seal(&packet.0, &[], &mut packet.1);
    Some(packet)
}

fn send(domains: &mut Domains, job: u32, body: &[u8]) -> Option<Packet> {
    send_from(NEAR, domains, job, body)
}

/// The job that it came for, and its body.
fn receive(domains: &mut Domains, packet: &Packet) -> Result<(Option<u32>, Vec<u8>), Refusal> {
    let mut frame = Vec::new();
    let number = domains.receive((&Hop::default(), &packet.0), &packet.1, true, &mut frame)?;
    let body = frame.get(packet.0.payload_offset()..frame.len().saturating_sub(TRAILER_BYTES));
    Ok((domains.job_of(number), body.unwrap_or_default().to_vec()))
}

fn count_of(packet: &Packet) -> u64 {
    Header::parse(&packet.1).unwrap().0.count
}

#[test]
fn no_bit_can_be_changed_and_no_packet_cut_short_or_repeated() {
    let (mut far, body) = (device(None), request(CARRIERS[0], JOB, true));
    let packet = send(&mut device(None), JOB, &body).unwrap();
    for bit in 0..8 * packet.1.len() {
        let mut changed = packet.clone();
        changed.1[bit / 8] ^= 0x80 >> (bit % 8);
        match receive(&mut far, &changed) {
            // It is no TSS packet any more, and is left to the CRC.
            Ok((job, _)) => assert!(bit < 5 && job.is_none()),
            Err(refusal) => assert!(refusal == Refusal::Altered || bit < 32, "{bit}: {refusal:?}"),
        }
    }
    for len in 1..packet.1.len() {
        let short = Packet(packet.0, packet.1[..len].to_vec());
        assert_eq!(receive(&mut far, &short), Err(Refusal::Altered));
    }
    for elsewhere in ["192.0.2.3:61440", "192.0.2.1:61441", "192.0.2.2:4794"] {
        let address = elsewhere.parse().unwrap();
        for moved in [
            Datagram { source: address, ..packet.0 },
            Datagram { destination: address, ..packet.0 },
        ] {
            assert_eq!(receive(&mut far, &Packet(moved, packet.1.clone())), Err(Refusal::Altered));
        }
    }
    // None of those has used up its count, and a switch may mark it.
    let marked = Packet(Datagram { traffic_class: 3, ..packet.0 }, packet.1.clone());
    assert_eq!(receive(&mut far, &marked), Ok((Some(JOB), body)));
    assert_eq!(receive(&mut far, &packet), Err(Refusal::Replayed));
}

#[test]
fn a_request_passes_only_in_the_domain_of_its_job() {
    // Whoever has the other job's key can make any packet in that domain.
    let forge = |body: &[u8], count| {
        let header = Header { has_second_key: false, domain: OTHER_JOB, source: None, count };
        let (datagram, mut start) = (headers(NEAR, body), [0; HEADER_BYTES]);
        header.emit(&mut start);
        let mut prefix = [0; CRC_PREFIX_BYTES];
        let at = datagram.write_crc_prefix(&mut prefix);
        let source = Source { ip: datagram.source.ip(), port_block: None, identifier: None };
        let (key, mut body) = (PacketKey::new(&Key::new(&[2; _]), &source, &header), body.to_vec());
        let icv = key.encrypt(&header, &[&prefix[at..], &start].concat(), &mut body);
        Packet(datagram, [&start[..], &body, &icv].concat())
    };
    for carrier in CARRIERS {
        let (mut device, own) = (device(None), request(carrier, OTHER_JOB, true));
        assert_eq!(receive(&mut device, &forge(&own, 0)), Ok((Some(OTHER_JOB), own)));
        for (count, (job, is_relative)) in (1..).zip([(JOB, true), (9, true), (OTHER_JOB, false)]) {
            let body = request(carrier, job, is_relative);
            assert_eq!(receive(&mut device, &forge(&body, count)), Err(Refusal::WrongDomain));
            assert!(send(&mut device, OTHER_JOB, &body).is_none());
        }
        let [keyed, keyless] = [JOB, 9].map(|job| request(carrier, job, true));
        assert!(!device.allows_in_clear(&keyed) && device.allows_in_clear(&keyless));
        let in_clear = Packet(headers(NEAR, &keyed), keyed);
        assert_eq!(receive(&mut device, &in_clear), Err(Refusal::WrongDomain));
    }
}

#[test]
fn counts_never_go_back_and_end_with_their_lease() {
    let mut near = Domains::new(None);
    near.set(JOB, &keys([Some(1), None], false)).unwrap();
    assert!(send(&mut near, JOB, ACK).is_none(), "it has no lease");
    let mut counts = Vec::new();
    for lease in [50, 50, 0] {
        near.lease(lease);
        // Neither does a key that goes and comes back start again.
        near.set(JOB, &KeySet::default()).unwrap();
        assert!(send(&mut near, JOB, ACK).is_none());
        near.set(JOB, &keys([Some(1), None], false)).unwrap();
        counts.push(count_of(&send(&mut near, JOB, ACK).unwrap()));
    }
    assert_eq!(counts, [50, 51, 52]);
    near.lease(u64::MAX - 1);
    assert_eq!(send(&mut near, JOB, ACK).as_ref().map(count_of), Some(u64::MAX - 1));
    assert!(send(&mut near, JOB, ACK).is_none() && !near.has_counts());
}

#[test]
fn packets_are_understood_out_of_order_across_a_new_epoch() {
    let (mut near, mut far) = (device(None), device(None));
    near.lease(LEASED_COUNTS - 2);
    let packets = [(); 4].map(|()| send(&mut near, JOB, ACK).unwrap());
    for nth in [0, 3, 1, 2] {
        assert_eq!(receive(&mut far, &packets[nth]), Ok((Some(JOB), ACK.into())));
        assert_eq!(receive(&mut far, &packets[nth]), Err(Refusal::Replayed));
    }
}

#[test]
fn senders_that_use_the_same_count_never_have_the_same_key_stream() {
    let mut far = device(Some(4800));
    let mut streams = HashSet::new();
    for (from, block) in
        [("192.0.2.1:5001", 4992), ("192.0.2.1:5009", 5008), ("192.0.2.3:5001", 4992)]
    {
        let packet = send_from(from, &mut device(Some(block)), JOB, ACK).unwrap();
        assert!(streams.insert(packet.1[HEADER_BYTES..][..ACK.len()].to_vec()));
        assert_eq!(receive(&mut far, &packet), Ok((Some(JOB), ACK.into())));
    }
}

#[test]
fn a_key_remembers_its_packets_while_it_stays_and_opens_none_once_it_has_gone() {
    let (mut near, mut far) = (device(None), device(None));
    let [seen, late, too_late] = [(); 3].map(|()| send(&mut near, JOB, ACK).unwrap());
    receive(&mut far, &seen).unwrap();
    near.set(JOB, &keys([Some(1), Some(3)], true)).unwrap();
    let new = send(&mut near, JOB, ACK).unwrap();
    assert_eq!(receive(&mut far, &new), Err(Refusal::NoKey));

    far.set(JOB, &keys([Some(1), Some(3)], false)).unwrap();
    assert!(receive(&mut far, &new).is_ok() && receive(&mut far, &late).is_ok());
    assert_eq!(receive(&mut far, &seen), Err(Refusal::Replayed));
    far.set(JOB, &keys([None, Some(3)], true)).unwrap();
    assert_eq!(receive(&mut far, &too_late), Err(Refusal::NoKey));
    assert_eq!(receive(&mut far, &new), Err(Refusal::Replayed));
}

#[test]
fn a_full_table_refuses_a_new_job_and_numbers_rest_before_they_are_used_again() {
    let (mut domains, set) = (device(None), keys([Some(1), None], false));
    let first = domains.number_of(JOB);
    domains.set(JOB, &KeySet::default()).unwrap();
    for job in 100..100 + u32::from(DOMAINS) - 1 {
        assert_eq!(domains.job_of(first), None);
        domains.set(job, &set).unwrap();
    }
    assert_eq!((domains.set(JOB, &set), domains.number_of(JOB)), (Err(Full), 0));
    assert_eq!(domains.set(OTHER_JOB, &set), Ok(()));
}
