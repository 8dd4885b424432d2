//! Two accomplices write seeded, nearly valid garbage all over their rings and indices.

use std::env;

use oorandom::Rand32;
use uenic_firmware::iface::admin::{EndpointFlags, EndpointState, Service};
use uenic_firmware::iface::queue::{Descriptor, ENTRIES_OFFSET, Extension, Operation};
use uenic_firmware::iface::{Doorbell, Handle};
use zerocopy::IntoBytes;

use crate::process::{DEPTH_LOG2, KEY, Process, REGION_BYTES};
use crate::rig::{Build, FAR, MICROSECOND, MILLISECOND, NEAR, Rig, SECOND};

const SERVICES: [Service; 5] =
    [Service::Rud, Service::Srd, Service::Rod, Service::Rudi, Service::Uud];
const STEPS: usize = 150;

struct Dice(Rand32);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0.rand_range(0..end as u32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly small, or at an edge.
    fn size(&mut self) -> u64 {
        let (any, end) = (self.0.rand_u32().into(), REGION_BYTES as u64);
        let odd = self.pick(&[any, end, end - 1, end + 1, u64::MAX, u32::MAX.into(), 1 << 36]);
        self.pick(&[0, 0, 0, 8, 8, 16, 32, 4096, 4097, 20_000, odd])
    }

    /// Its own, or any that is likely to exist.
    fn handle(&mut self, own: Handle) -> Handle {
        if self.below(8) > 0 { own } else { Handle::new(self.below(10) as u16, 1) }
    }

    fn entries(
        &mut self,
        process: &Process,
        peers: &[Handle],
        is_receive: bool,
    ) -> Vec<Descriptor> {
        let (any, peer) = (self.pick(Operation::ALL), self.pick(peers));
        let operation = if is_receive && self.below(16) > 0 { Operation::Receive } else { any };
        let extension = Extension {
            key: self.pick(&[KEY, KEY, KEY, 0, 1, 2].map(u64::from)).into(),
            offset: self.size().into(),
            data: self.size().into(),
            operation: Operation::Extend as u8,
            message_bytes: (self.size() as u32).into(),
            ..Extension::default()
        };
        let mut descriptor = Descriptor {
            request: 0.into(),
            region: self.handle(process.region),
            offset_bytes: self.size().into(),
            len_bytes: (self.size() as u32).into(),
            address_handle: self.handle(peer),
            operation: operation as u8,
            flags: self.pick(&[0, 0, 1, 2, 6, 0xFF]),
            atomic: self.below(24) as u8,
            data_type: self.below(20) as u8,
            generation: self.pick(&[0, 0, 0, 1]),
            reserved: [0; 3],
        };
        for _ in 0..self.pick(&[0, 0, 0, 0, 0, 1, 3, 64]) {
            descriptor.as_mut_bytes()[self.below(size_of::<Descriptor>())] = self.below(256) as u8;
        }
        let extension = (!is_receive).then_some(zerocopy::transmute!(extension));
        extension.into_iter().chain([descriptor]).collect()
    }
}

fn misbehave(rig: &mut Rig, dice: &mut Dice, hog: usize, peers: &[Handle]) {
    let (index, is_receive) = (dice.below(rig.processes[hog].endpoints.len()), dice.below(3) == 0);
    let process = &mut rig.processes[hog];
    let entries: Vec<_> =
        (0..dice.below(6)).flat_map(|_| dice.entries(process, peers, is_receive)).collect();
    let (card, endpoint) = (process.card, &mut process.endpoints[index]);
    let (handle, ring) =
        (endpoint.handle, if is_receive { &mut endpoint.receives } else { &mut endpoint.sends });
    entries.iter().for_each(|entry| ring.push(entry));
    ring.publish(card, &mut rig.world);
    let word = dice.0.rand_u32();
    match dice.below(60) {
        0 => ring.memory.put(0, &ring.index.wrapping_add(dice.pick(&[word, u32::MAX, 9, 2049]))),
        1..=3 => ring.memory.put(4 * dice.below(ENTRIES_OFFSET / 4), &word),
        4..=8 => process.completions.put(4 * dice.below(2), &dice.pick(&[word, 0, 5])),
        9..=20 => rig.ring(card, Doorbell::from_number(dice.below(40) as u16)),
        21..=23 => {
            use EndpointState::*;
            for state in [Reset, Init, ReadyToReceive, ReadyToSend] {
                rig.modify(card, handle, state);
            }
        }
        _ => {}
    }
}

/// Returns how many of the accomplices' operations were carried out at their targets.
fn withstand(build: Build, seed: u64) -> u64 {
    println!("seed {seed}");
    let (mut rig, mut dice) = (Rig::new(build), Dice(Rand32::new(seed)));
    rig.set_job(NEAR, 1, dice.pick(&[2, u32::MAX]));
    // They have the same PID, indices and key as the accomplices.
    let victims = [NEAR, FAR].map(|card| rig.spawn(card, (2, 1), &SERVICES[..2]));
    let hogs = [NEAR, FAR].map(|card| rig.spawn(card, (1, 1), &SERVICES));
    let mut flags = EndpointFlags::default();
    flags.set_host_matches(true);
    flags.set_counts_remote(true);
    rig.stream((victims[0], victims[1]), 0, Operation::Send, 8 << 10);
    rig.stream((victims[1], victims[0]), 1, Operation::Read, 8 << 10);
    let peers = hogs.map(|hog| {
        rig.add_endpoint(hog, Service::Rud, flags.0, DEPTH_LOG2);
        rig.processes[hog].is_polling = false;
        let places = [(0, 0), (1, 0), (0, 1), (1, 1), (0, 5), (1, 5)];
        places.map(|(to, index)| rig.address(hog, hogs[to], index))
    });
    for hog in hogs {
        // No sum, product or bit of these makes a whole word of the victims' pattern.
        rig.processes[hog].data.put(0, &[0u8; REGION_BYTES]);
    }
    let mut done_bytes = [0; 2];
    for step in 1..=STEPS {
        (0..2).for_each(|nth| misbehave(&mut rig, &mut dice, hogs[nth], &peers[nth]));
        rig.pass(if build == Build::Native { 4 } else { 60 } * MICROSECOND);
        if step % (STEPS / 3) == 0 {
            let now_bytes = victims.map(|victim| rig.processes[victim].streamed_bytes);
            assert!(now_bytes[0] > done_bytes[0] && now_bytes[1] > done_bytes[1]);
            done_bytes = now_bytes;
        }
    }
    for (victim, hog) in victims.into_iter().zip(hogs) {
        assert_eq!(rig.processes[victim].statuses, []);
        assert!(rig.processes[victim].data.copy(0, REGION_BYTES) == [2; REGION_BYTES]);
        let loot = rig.processes[hog].data.copy(0, REGION_BYTES);
        assert!(!loot.windows(8).any(|bytes| bytes == [2; 8]));
    }
    let served = [NEAR, FAR].map(|card| rig.counters(card).write_wrs).iter().sum();
    hogs.into_iter().chain(victims).for_each(|process| rig.destroy(process));
    rig.pass(SECOND / 2 + MILLISECOND);
    for card in [NEAR, FAR] {
        let report = rig.report(card, 1);
        assert_eq!([report.contexts, report.messages], [0; 2], "{card:?}");
    }
    served
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..env::var("UENIC_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn garbage_in_a_tenants_rings_harms_only_that_tenant() {
    assert!(seeds(24).map(|seed| withstand(Build::Native, seed)).sum::<u64>() > 0);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn so_it_does_on_the_image() {
    assert!(seeds(6).map(|seed| withstand(Build::Image(256), seed)).sum::<u64>() > 0);
}
