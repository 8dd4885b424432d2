//! Two jobs that saturate one card's link. `cargo xtask bench fairness` shows the figures.

use uenic_firmware::iface::admin::Service::{self, Rod, Rud, Rudi, Srd};
use uenic_firmware::iface::queue::Operation::{self, Read, Send, Write};
use uenic_hwsim::CardId;

use crate::rig::{Build, FAR, MILLISECOND, NEAR, Rig, THIRD};

/// How far either job may be from half, as a part of that half.
const TOLERANCE: f64 = 0.1;

/// What a job sends from `NEAR`, or has read from there.
#[derive(Clone, Copy, Debug)]
struct Load {
    queues: usize,
    /// They take turns among the queues.
    kinds: &'static [(Service, Operation, u32)],
    peer: CardId,
}

const BULK: (Service, Operation, u32) = (Rud, Send, 64 << 10);
const ORDERED: (Service, Operation, u32) = (Rod, Send, 64 << 10);
const DATAGRAMS: (Service, Operation, u32) = (Srd, Send, 4096);
const ONE: Load = Load { queues: 1, kinds: &[BULK], peer: FAR };
const MIXED: &[(Service, Operation, u32)] =
    &[BULK, DATAGRAMS, (Rud, Send, 4096), ORDERED, (Rudi, Write, 64 << 10)];

/// Returns the process that sees the completions.
fn start(rig: &mut Rig, job: u32, load: Load) -> usize {
    let kinds: Vec<_> = load.kinds.iter().cycle().take(load.queues).collect();
    let services: Vec<_> = kinds.iter().map(|kind| kind.0).collect();
    let [near, far] = [NEAR, load.peer].map(|card| rig.spawn(card, (job, 1), &services));
    let pair = if load.kinds[0].1 == Read { (far, near) } else { (near, far) };
    for (index, &&(_, operation, len_bytes)) in kinds.iter().enumerate() {
        rig.stream(pair, index, operation, len_bytes);
    }
    pair.0
}

fn assert_even(build: Build, cases: &[(&str, Load, Load)], least_gbps: f64) {
    let mut uneven = Vec::new();
    for &(name, few, many) in cases {
        let mut rig = Rig::new(build);
        // The greedy job is there first.
        let second = start(&mut rig, 2, many);
        let first = start(&mut rig, 1, few);
        let time_ns = if build == Build::Native { MILLISECOND } else { 5 * MILLISECOND };
        rig.pass(time_ns);
        let [few, many] = rig.rates([first, second], 3 * time_ns);
        let part = few / (few + many);
        println!("share: {:.1} {:.1} {name}", 100.0 * part, few + many);
        assert!(rig.processes.iter().all(|process| process.statuses.is_empty()));
        if (2.0 * part - 1.0).abs() > TOLERANCE || few + many < least_gbps {
            uneven.push((name, few, many));
        }
    }
    assert_eq!(uneven, []);
}

#[test]
fn two_jobs_split_the_link_evenly_however_many_queues_each_opens() {
    let of = |queues, kinds| Load { queues, kinds, peer: FAR };
    let cases = [
        ("1 RUD queue against 1", ONE, ONE),
        ("1 RUD queue against 32", ONE, of(32, &[BULK])),
        ("1 RUD queue against 32 of ROD", ONE, of(32, &[ORDERED])),
        ("1 RUD queue against 32 of every kind", ONE, of(32, MIXED)),
        ("the same, to another card", ONE, Load { peer: THIRD, ..of(32, MIXED) }),
        ("1 SRD queue against 32", of(1, &[DATAGRAMS]), of(32, &[DATAGRAMS])),
        ("1 SRD queue against 32 of ROD", of(1, &[DATAGRAMS]), of(32, &[ORDERED])),
        ("4 ROD queues against 32", of(4, &[ORDERED]), of(32, &[ORDERED])),
        ("1 RUD queue against 8 that are read", ONE, of(8, &[(Rod, Read, 64 << 10)])),
        ("1 RUD queue against 8 read by RUDI", ONE, of(8, &[(Rudi, Read, 64 << 10)])),
    ];
    assert_even(Build::Native, &cases, 90.0);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn so_they_do_on_the_image() {
    let of = |queues, kinds| Load { queues, kinds, peer: FAR };
    let cases = [
        ("256 KiB image: 1 RUD queue against 7", ONE, of(7, &[BULK])),
        ("256 KiB image: 1 RUD queue against 7 of ROD", ONE, of(7, &[ORDERED])),
        // Here its few messages are what runs out.
        ("256 KiB image: 1 SRD queue against 7", of(1, &[DATAGRAMS]), of(7, &[DATAGRAMS])),
    ];
    assert_even(Build::NearImage(256), &cases, 5.0);
    let cases = [("512 KiB image: 1 RUD queue against 15 mixed", ONE, of(15, MIXED))];
    assert_even(Build::NearImage(512), &cases, 5.0);
}
