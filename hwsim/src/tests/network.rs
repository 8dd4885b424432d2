//! The port, the switch, and the faults.

use std::collections::BTreeSet;

use uenic_firmware::wire::net::{BROADCAST, Neighbour};
use uenic_regs::port::{self, LINK};

use super::*;
use crate::fabric::ROUND_TRIP_NS;
use crate::hardware::READ_DELAY_NS;
use crate::{Faults, PacketKind};

const COUNT: u32 = 4000;

fn send_to(bench: &mut Bench, mac: Mac) -> [usize; 3] {
    bench.on(A, |datapath| datapath.reply(&[&mac[..], &[0; 8]].concat(), PLAIN));
    bench.run_for(SETTLE_NS);
    [A, B, C].map(|card| bench.drain(card).len())
}

/// The payload is four bytes, so the frame is padded.
fn numbered(bench: &mut Bench, number: u32) -> Vec<u8> {
    [&bench.udp_head(A, B, 1, 4)[..], &number.to_be_bytes()].concat()
}

fn number_of((frame, _): &(Vec<u8>, bool)) -> u32 {
    u32::from_be_bytes(*frame[UDP_PAYLOAD_OFFSET..].first_chunk().unwrap())
}

/// Sends `count` numbered frames along one path, and returns what arrives.
fn stream(bench: &mut Bench, faults: Faults, count: u32) -> Vec<(Vec<u8>, bool)> {
    bench.world.set_faults(faults).unwrap();
    for number in 0..count {
        let frame = numbered(bench, number);
        bench.on(A, |datapath| datapath.reply(&frame, SEALED));
        bench.run_for(100);
    }
    bench.run_for(SETTLE_NS);
    bench.drain(B)
}

/// Within four standard deviations of a tenth of `COUNT`.
fn assert_about_a_tenth(count: u64) {
    assert!((324..=476).contains(&count), "{count} of {COUNT}");
}

/// Sends from each card to C whenever there is room, for `duration_ns`.
fn saturate(bench: &mut Bench, senders: &[CardId], payload_bytes: usize, duration_ns: u64) -> u64 {
    let mut received = 0;
    for _ in 0..duration_ns / 10 {
        for &card in senders {
            while bench.on(card, |datapath| datapath.can_transmit()) {
                let head = bench.udp_head(card, C, 1, payload_bytes);
                bench.on(card, |datapath| {
                    datapath.transmit(&head, span(BASE, payload_bytes), SEALED)
                });
            }
        }
        bench.run_for(10);
        received += bench.drain(C).len() as u64;
    }
    received
}

#[test]
fn the_switch_follows_addresses_and_floods_broadcasts() {
    let mut bench = Bench::new();
    let old_mac = bench.mac(B);
    assert_eq!(send_to(&mut bench, old_mac), [0, 1, 0]);
    assert_eq!(send_to(&mut bench, BROADCAST), [0, 1, 1]);

    bench.world.write32(B, port::MAC_HIGH_OFFSET, 0x0A0B);
    bench.world.write32(B, port::MAC_LOW_OFFSET, 0x0C0D_0E0F);
    assert_eq!(send_to(&mut bench, old_mac), [0, 0, 0]);
    assert_eq!(send_to(&mut bench, [0xA, 0xB, 0xC, 0xD, 0xE, 0xF]), [0, 1, 0]);

    bench.world.revive(B);
    bench.world.change(B, |card, _, _| card.runner = Runner::Nothing);
    assert_eq!(send_to(&mut bench, old_mac), [0, 1, 0]);
}

#[test]
fn a_looped_back_frame_never_reaches_the_wire() {
    let mut bench = Bench::new();
    let frame = numbered(&mut bench, 9);
    bench.on(A, |datapath| datapath.reply(&frame, Egress { loop_back: true, ..SEALED }));
    bench.run_for(SETTLE_NS);
    let frames = bench.drain(A);
    assert_eq!((frames.len(), number_of(&frames[0]), frames[0].1), (1, 9, true));
    assert_eq!(bench.world.stats().carried, 0);
}

#[test]
fn either_end_drops_a_frame_that_is_longer_than_its_mtu() {
    for narrow in [A, B] {
        let mut bench = Bench::new();
        bench.world.write32(narrow, port::LINK_OFFSET, LINK::MTU.val(1500).value);
        for (ip_bytes, arrivals) in [(1500, 1), (1501, 0)] {
            let payload_bytes = ETHERNET_BYTES + ip_bytes - UDP_PAYLOAD_OFFSET - TRAILER_BYTES;
            let head = bench.udp_head(A, B, 1, payload_bytes);
            bench.on(A, |datapath| datapath.transmit(&head, span(BASE, payload_bytes), SEALED));
            bench.run_for(SETTLE_NS);
            assert_eq!(bench.drain(B).len(), arrivals);
        }
    }
}

#[test]
fn the_source_port_picks_one_of_many_paths_of_about_half_a_round_trip() {
    let mut bench = Bench::new();
    let mut delay_ns = |entropy| {
        let (start_ns, head) = (bench.world.now_ns(), bench.udp_head(A, B, entropy, 0));
        bench.on(A, |datapath| datapath.reply(&head, SEALED));
        bench.time_of(|bench| !bench.drain(B).is_empty()) - start_ns
    };
    assert_eq!(delay_ns(7), delay_ns(7));
    let delays_ns: BTreeSet<_> = (0..256).map(delay_ns).collect();
    assert!(delays_ns.len() >= 48, "{delays_ns:?}");
    assert!(delays_ns.iter().all(|ns| ns.abs_diff(ROUND_TRIP_NS / 2) < 200), "{delays_ns:?}");
}

#[test]
fn pacing_fills_the_wire_with_a_short_queue() {
    const DURATION_NS: u64 = 100_000;
    // On the wire: headers and trailer, padding to 60 bytes, then preamble, FCS and gap.
    for (payload_bytes, wire_bytes) in [(4, 84), (1000, 1070), (8192, 8262)] {
        let mut bench = Bench::new();
        let mut received = saturate(&mut bench, &[A], payload_bytes, DURATION_NS);
        bench.run_for(SETTLE_NS);
        received += bench.drain(C).len() as u64;
        let busy_ns = received * wire_bytes * 8 / 100;
        let frame_ns = wire_bytes * 8 / 100;
        assert!((DURATION_NS - 10..=DURATION_NS + frame_ns + 20).contains(&busy_ns), "{busy_ns}");
        let free_ns = bench.on(A, |datapath| datapath.hardware.engine.bookings.free_ns());
        assert_eq!(free_ns, READ_DELAY_NS + busy_ns, "the wire had gaps");
    }
}

#[test]
fn two_senders_overflow_one_port_after_two_mebibytes() {
    let mut bench = Bench::new();
    // The queue grows at the link's rate, and 2 MiB take 168 microseconds.
    saturate(&mut bench, &[A, B], 8192, 170_000);
    assert_eq!(bench.world.stats().overflowed, 0);
    saturate(&mut bench, &[A, B], 8192, 10_000);
    assert!(bench.world.stats().overflowed > 0);
}

#[test]
fn loss_happens_at_its_rate() {
    let mut bench = Bench::new();
    let frames = stream(&mut bench, Faults { loss: 0.1, ..Faults::default() }, COUNT);
    let stats = bench.world.stats();
    assert_about_a_tenth(stats.lost);
    assert_eq!((stats.carried, stats.lost_other), (COUNT.into(), stats.lost));
    assert_eq!(frames.len() as u64, stats.carried - stats.lost);
    assert!(frames.iter().map(number_of).is_sorted());
}

#[test]
fn duplication_happens_at_its_rate() {
    let mut bench = Bench::new();
    let frames = stream(&mut bench, Faults { duplicate: 0.1, ..Faults::default() }, COUNT);
    let repeats = frames.windows(2).filter(|pair| pair[0] == pair[1]).count();
    assert_about_a_tenth(repeats as u64);
    assert_eq!(bench.world.stats().duplicated, repeats as u64);
    assert_eq!(frames.len(), COUNT as usize + repeats);
}

#[test]
fn corruption_flips_one_bit_anywhere_in_the_ip_packet() {
    let clean = stream(&mut Bench::new(), Faults::default(), COUNT);
    let mut bench = Bench::new();
    let frames = stream(&mut bench, Faults { corrupt: 0.1, ..Faults::default() }, COUNT);
    let (mut corrupted, mut bytes_hit) = (0, BTreeSet::new());
    for ((sent, _), (frame, crc_ok)) in clean.iter().zip(&frames).filter(|(a, b)| a.0 != b.0) {
        let flips = || sent.iter().zip(frame).map(|(a, b)| (a ^ b).count_ones());
        assert_eq!(flips().sum::<u32>(), 1);
        let at = flips().position(|bits| bits == 1).unwrap();
        let is_udp_checksum = (UDP_PAYLOAD_OFFSET - 2..UDP_PAYLOAD_OFFSET).contains(&at);
        assert_eq!(*crc_ok, is_udp_checksum, "byte {at}");
        bytes_hit.insert(at);
        corrupted += 1;
    }
    assert_about_a_tenth(corrupted);
    assert_eq!(bench.world.stats().corrupted, corrupted);
    assert_eq!(bytes_hit, (ETHERNET_BYTES..UDP_PAYLOAD_OFFSET + 8).collect());
}

#[test]
fn arp_is_never_corrupted() {
    let mut bench = Bench::new();
    bench.world.set_faults(Faults { corrupt: 1.0, ..Faults::default() }).unwrap();
    let (sender_ip, target_ip) = (bench.world.ip(A).into(), bench.world.ip(B).into());
    let mut frame = vec![0; 60];
    Neighbour {
        is_request: true,
        sender_mac: bench.mac(A),
        sender_ip,
        target_mac: [0; 6],
        target_ip,
    }
    .emit(&mut frame);
    bench.on(A, |datapath| datapath.reply(&frame, PLAIN));
    bench.run_for(SETTLE_NS);
    assert_eq!(bench.drain(B), [(frame, false)]);
}

#[test]
fn reordering_delays_by_up_to_a_round_trip() {
    let mut bench = Bench::new();
    let frames = stream(&mut bench, Faults { reorder: 0.1, ..Faults::default() }, COUNT);
    assert_about_a_tenth(bench.world.stats().reordered);
    assert_eq!(frames.len(), COUNT as usize);
    let mut newest = 0;
    let lags = frames.iter().map(number_of).map(|number| {
        newest = number.max(newest);
        newest - number
    });
    // A hundred frames leave in a round trip.
    let worst_lag = lags.max().unwrap();
    assert!((90..=100).contains(&worst_lag), "{worst_lag}");
}

#[test]
fn the_seed_decides_the_run() {
    let faults = Faults { loss: 0.1, duplicate: 0.1, corrupt: 0.1, reorder: 0.1 };
    let run = |seed| stream(&mut Bench::with_seed(seed), faults, 300);
    assert_eq!(run(5), run(5));
    assert_ne!(run(5), run(6));
}

#[test]
fn scripted_drops_count_from_the_call_and_add_to_the_filter() {
    let mut bench = Bench::new();
    stream(&mut bench, Faults::default(), 3);
    bench.world.drop_nth(PacketKind::Other, 2);
    bench.world.drop_nth(PacketKind::Other, 5);
    bench.world.drop_nth(PacketKind::Data, 1);
    bench.world.drop_if(|packet| packet.frame()[UDP_PAYLOAD_OFFSET + 3] == 2);
    let frames = stream(&mut bench, Faults::default(), 6);
    assert_eq!(frames.iter().map(number_of).collect::<Vec<_>>(), [0, 3, 5]);
    assert_eq!(bench.world.stats().lost, 3);
}

#[test]
fn injected_frames_of_any_length_meet_no_faults() {
    let mut bench = Bench::new();
    bench.world.set_faults(Faults { loss: 1.0, ..Faults::default() }).unwrap();
    let mut frame = numbered(&mut bench, 0);
    (0..=frame.len()).for_each(|len| bench.world.inject(&frame[..len]));
    let whole = frame.len() + 1 - ETHERNET_BYTES;
    frame.resize(3 << 20, 0);
    bench.world.inject(&frame);
    bench.run_for(SETTLE_NS);
    assert_eq!(bench.drain(B).len(), whole);
    let runts = (ETHERNET_BYTES - size_of::<Mac>()) as u32;
    assert_eq!(bench.world.read32(B, port::DISCARDS_OFFSET), runts);
    assert_eq!(bench.world.stats().overflowed, 1);
}

#[test]
fn time_stops_short_of_overflowing() {
    let mut bench = Bench::new();
    bench.world.set_dma_delay(A, u64::MAX, u64::MAX);
    bench.world.run_until(u64::MAX);
    let frame = numbered(&mut bench, 0);
    bench.on(A, |datapath| {
        datapath.reply(&frame, SEALED);
        datapath.transmit(&frame, span(BASE, 4), SEALED);
    });
    bench.world.run_until(u64::MAX);
    assert_eq!(bench.world.stats().carried, 1);
}

#[test]
fn a_vlan_tag_is_added_stripped_and_keeps_other_vlans_out() {
    for (near, far, arrives) in [(7, 7, true), (7, 8, false), (0, 7, false)] {
        let mut bench = Bench::new();
        bench.world.write32(A, port::VLAN_OFFSET, near);
        bench.world.write32(B, port::VLAN_OFFSET, far);
        bench.world.drop_if(move |packet| {
            assert_eq!(packet.frame()[12..16] == [0x81, 0, 0, 7], near == 7);
            false
        });
        // As long as the MTU allows, which does not count the tag.
        let payload_bytes = ETHERNET_BYTES + 9000 - UDP_PAYLOAD_OFFSET - TRAILER_BYTES;
        let head = bench.udp_head(A, B, 1, payload_bytes);
        bench.on(A, |datapath| datapath.transmit(&head, span(BASE, payload_bytes), SEALED));
        bench.run_for(SETTLE_NS);
        let whole =
            bench.drain(B).iter().filter(|(seen, ok)| *ok && seen.starts_with(&head)).count();
        assert_eq!(whole, usize::from(arrives), "from VLAN {near} to {far}");
        assert_eq!(bench.world.read32(B, port::DISCARDS_OFFSET), u32::from(!arrives));
    }
}

#[test]
fn the_mirror_copies_untagged_frames_into_half_the_buffer_until_a_reset() {
    let mut bench = Bench::new();
    bench.world.write32(A, port::VLAN_OFFSET, 7);
    let head = bench.udp_head(A, B, 1, 4096 - UDP_PAYLOAD_OFFSET - TRAILER_BYTES);
    let send = |datapath: &mut Moment<'_>| {
        datapath.transmit(&head, span(BASE, 4096 - UDP_PAYLOAD_OFFSET - TRAILER_BYTES), SEALED);
    };
    bench.on(A, |datapath| datapath.set_mirror(true));
    (0..200).for_each(|_| bench.on(A, send));
    bench.run_for(SETTLE_NS);
    let first = bench.on(A, |datapath| datapath.peek_frame(&mut [0; _])).unwrap();
    assert_eq!((first.len_bytes, first.crc_ok, first.is_mirrored), (4096, true, true));
    assert_eq!((bench.drain(A).len(), bench.world.stats().carried), (128, 200));

    bench.world.reset(A);
    bench.on(A, send);
    bench.world.change(A, |card, _, _| card.runner = Runner::Nothing);
    bench.run_for(SETTLE_NS);
    assert_eq!((bench.drain(A).len(), bench.world.stats().carried), (0, 201));
}
