//! Traces and captures, held against what the fabric saw.

use std::time::{Duration, SystemTime};

use uenic::Offload;
use uenic::inspect::{CapturedFrame, Lifetime, Parameter, Reason, Step, Tap};
use uenic::sim::PacketKind;
use uenic_firmware::hosted::frame_is_sealed;

use crate::pair::{OFFLOADS, PACKET_BYTES, Pair, Side, Wire, assert_fails, fabric, pattern};

pub fn all<Record>(tap: &mut Tap<Record>) -> Vec<Record> {
    tap.stop().unwrap();
    std::iter::repeat_with(|| tap.read().unwrap()).take_while(|r| !r.is_empty()).flatten().collect()
}

pub fn going(frames: &[CapturedFrame], is_outbound: bool) -> Vec<&[u8]> {
    frames.iter().filter(|f| f.is_outbound == is_outbound).map(|f| &f.bytes[..]).collect()
}

#[test]
fn a_trace_says_why_a_packet_was_resent() {
    // Which of 40 packets is lost, and how often.
    let cases: [(u64, &[Reason]); 3] = [
        (3, &[Reason::Overtaken]),
        (40, &[Reason::Probe]),
        (40, &[Reason::Probe, Reason::Probe, Reason::Timeout]),
    ];
    for (offload, (nth, reasons)) in OFFLOADS.into_iter().flat_map(|o| cases.map(|c| (o, c))) {
        let fabric = fabric();
        let mut pair = Pair::on_cards(&fabric, offload);
        pair.transfer(40 * PACKET_BYTES);
        let (wire, mut trace) = (Wire::watch(&fabric), pair.sender.manager.trace().unwrap());
        (0..reasons.len() as u64).for_each(|again| fabric.drop_nth(PacketKind::Data, nth + again));
        pair.transfer(40 * PACKET_BYTES);

        let lost = wire.take_only(PacketKind::Data)[nth as usize - 1].psn.unwrap();
        let events = all(&mut trace);
        assert_eq!(events.iter().filter(|event| event.step == Step::Sent).count(), 40);
        let life: Vec<_> = events.iter().filter(|event| event.psn == lost).collect();
        assert_eq!(life.len(), reasons.len() + 2, "{life:#?}");
        assert_eq!((life[0].step, life[life.len() - 1].step), (Step::Sent, Step::Acked));
        for (steps, &reason) in life.windows(2).zip(reasons) {
            let (before, resend) = (steps[0], steps[1]);
            assert_eq!(resend.step, Step::Resent { reason, former_path: before.path });
            assert_ne!(resend.path, before.path);
            assert_eq!(before.time + Duration::from_nanos(resend.age_ns.into()), resend.time);
            assert!(resend.age_ns > resend.round_trip_ns, "{resend:?}");
            assert_eq!((resend.peer.ip(), resend.window_bytes), (fabric.ip(1), 512 << 10));
        }
        assert_eq!(trace.dropped(), 0);
    }
}

#[test]
fn a_capture_holds_every_frame_of_both_directions_whole() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, offload));
        let mut taps = [&pair.sender, &pair.receiver].map(|s| s.manager.capture(None).unwrap());
        fabric.drop_nth(PacketKind::Data, 2);
        pair.transfer(20 * PACKET_BYTES + 1);
        fabric.run_for(Duration::from_millis(1));

        let (seen, captures) = (wire.take(), taps.each_mut().map(all));
        for (card, frames) in captures.iter().enumerate() {
            let sent: Vec<_> =
                seen.iter().filter(|s| s.from == card).map(|s| &s.frame[..]).collect();
            let lens = |frames: &[&[u8]]| Vec::from_iter(frames.iter().map(|frame| frame.len()));
            assert_eq!(lens(&going(frames, true)), lens(&sent), "card {card}, offload {offload:?}");
            assert!(going(frames, true) == sent, "card {card} with offload {offload:?}");
            assert!(frames.is_sorted_by_key(|frame| frame.time));
        }
        // All but the lost one arrived, ARP among them.
        let [near, far] = &captures;
        assert_eq!(going(far, false).len(), going(near, true).len() - 1);
        assert!(going(far, false).iter().all(|frame| going(near, true).contains(frame)));
        assert_eq!(going(near, false).len(), going(far, true).len());
        assert_eq!(going(near, true)[0][12..14], [8, 6]);
        // The copies are not counted as arrivals.
        assert_eq!(
            pair.sender.manager.stats().unwrap().transport.rx_pkts,
            going(near, false).len() as u64
        );
    }
}

#[test]
fn a_capture_over_udp_shows_sealed_frames_as_the_peer_gets_them() {
    let mut pair = Pair::new(Side::on_udp(), Side::on_udp());
    pair.sender.manager.set_parameter(Parameter::DataDscp, 26, Lifetime::Temporary).unwrap();
    let mut taps = [&pair.sender, &pair.receiver].map(|s| s.manager.capture(None).unwrap());
    let started = SystemTime::now();
    pair.transfer(5 * PACKET_BYTES);

    let [near, far] = taps.each_mut().map(all);
    let (sent, arrived) = (going(&near, true), going(&far, false));
    assert!(arrived.len() >= 5 && !going(&far, true).is_empty());
    assert!(near.iter().chain(&far).all(|frame| frame_is_sealed(&frame.bytes)));
    // From the addresses on: the kernel does not tell the rest of the IP header.
    assert!(arrived.iter().all(|frame| sent.iter().any(|own| own[26..] == frame[26..])));
    assert!(sent[0].ends_with(&[&pattern(PACKET_BYTES), &sent[0][sent[0].len() - 4..]].concat()));
    assert_eq!(sent[0][15] >> 2, 26);
    assert!((started..SystemTime::now()).contains(&near[0].time));
}

#[test]
fn a_tap_that_is_not_read_counts_its_drops_and_holds_nothing_up() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, offload));
        let mut tap = pair.sender.manager.capture(None).unwrap();
        pair.transfer(1000 * PACKET_BYTES);
        fabric.run_for(Duration::from_millis(1));
        let kept = all(&mut tap).len() as u64;
        assert_eq!((kept, kept + tap.dropped()), (512, wire.take().len() as u64));
    }
}

#[test]
fn a_snap_length_cuts_frames_and_keeps_their_size() {
    let fabric = fabric();
    let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, Offload::On));
    let mut tap = pair.sender.manager.capture(Some(61)).unwrap();
    pair.transfer(PACKET_BYTES);
    let data = wire.take_only(PacketKind::Data).remove(0).frame;
    let frames = all(&mut tap);
    let cut = frames.iter().find(|frame| frame.len_bytes == data.len()).unwrap();
    assert_eq!(cut.bytes, data[..61]);
}

#[test]
fn a_card_without_an_application_shows_the_arp_that_it_answers() {
    let fabric = fabric();
    let mut tap = fabric.manage(1).unwrap().capture(None).unwrap();
    let mut side = Side::on_card(&fabric, 0, Offload::On);
    let peer = side.device.address_handle(uenic::Address::new(fabric.ip(1))).unwrap();
    side.post(&peer, 10);
    fabric.run_for(Duration::from_millis(1));
    let frames = all(&mut tap);
    let arp = |frame: &CapturedFrame| (frame.is_outbound, frame.bytes[13], frame.bytes[21]);
    assert_eq!([arp(&frames[0]), arp(&frames[1])], [(false, 6, 1), (true, 6, 2)]);
}

#[test]
fn a_second_capture_is_refused_until_the_first_is_dropped() {
    let fabric = fabric();
    let manager = fabric.open(0).unwrap().manager();
    let first = manager.capture(None).unwrap();
    assert_fails(manager.capture(None), "capture");
    manager.trace().unwrap();
    drop(first);
    manager.capture(None).unwrap();
}
