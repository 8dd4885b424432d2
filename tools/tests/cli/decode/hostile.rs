//! Seeded damage to frames and to files. None may cause a panic or cost another frame its line.

use oorandom::Rand32;

use super::files::Order;
use super::*;

/// Changes up to four bytes, mostly to the extremes that lengths go wrong at, and may cut the end.
fn damaged(mut bytes: Vec<u8>, dice: &mut Rand32) -> Vec<u8> {
    for _ in 0..dice.rand_range(0..5) {
        let at = dice.rand_range(0..bytes.len() as u32) as usize;
        bytes[at] = [0, 0xFF, bytes[at] ^ 4, dice.rand_u32() as u8][dice.rand_range(0..4) as usize];
    }
    if dice.rand_range(0..4) == 0 {
        bytes.truncate(dice.rand_range(0..bytes.len() as u32) as usize);
    }
    bytes
}

#[test]
fn any_frame_gets_its_one_line() {
    let mut dice = Rand32::new(4793);
    let frames = Vec::from_iter((0..10_000).map(|_| {
        let [ip, carrier, ..] = dice.rand_u32().to_le_bytes().map(|byte| byte & 1 == 0);
        let way = Way { is_ipv6: ip, port: UDP.port.filter(|_| carrier), dscp: 0 };
        let packet = Vec::from_iter((0..dice.rand_range(0..130)).map(|_| dice.rand_u32() as u8));
        damaged(ethernet(&way.ip(&way.carried(&way.sealed(&packet)))), &mut dice)
    }));
    for (link_type, snap_bytes, options) in
        [(1, 999, ""), (1, 80, ""), (1, 999, "--no-crc"), (276, 30, "")]
    {
        let file = snapped_pcap(link_type, snap_bytes, &frames);
        let lines = decoded(&file, options);
        assert_eq!(column(&lines, "/frame"), Value::from_iter(1..=frames.len()));
        assert!(
            link_type != 1 || lines.iter().filter(|line| line["pds"].is_object()).count() > 300
        );
        assert_eq!(decode(&file, options).text().lines().count(), frames.len());
    }
}

#[test]
fn any_file_is_decoded_or_refused_with_a_reason() {
    let mut dice = Rand32::new(4793);
    let sections = [false, true].map(|is_big| Order { is_big }.rich_section());
    let files = [pcap(&[UDP.frame(ACK), UDP.frame(ACK)]), sections.concat()];
    let mut refused = 0;
    for round in 0..400 {
        let finished = decode(&damaged(files[round % 2].clone(), &mut dice), "--json");
        lines_of(&finished);
        if finished.code != Some(0) {
            finished.fails("could not read in: it ");
            refused += 1;
        }
    }
    assert!((40..360).contains(&refused), "{refused} refused");
}
