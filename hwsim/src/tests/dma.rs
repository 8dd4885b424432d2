//! The IOMMU, bus mastering, and the bounds on what a card queues.

use uenic_firmware::iface::{Doorbell, admin::BLOCK_BYTES};
use uenic_regs::{admin, doorbell, port};

use super::*;
use crate::card::RESET_NS;
use crate::engine::RECEIVE_BUFFER_BYTES;
use crate::{MapError, VECTORS};

const END: u64 = BASE + MEMORY_BYTES as u64;
const ELSEWHERE: u64 = 0x1000;

fn fault_address(bench: &mut Bench) -> Option<u64> {
    bench.run_for(SETTLE_NS);
    let mut word = |offset| u64::from(bench.world.read32(A, offset));
    let address = word(control::FAULT_ADDRESS_HIGH_OFFSET) << 32;
    let address = address | word(control::FAULT_ADDRESS_LOW_OFFSET);
    bench.status(A).is_set(STATUS::DMA_FAULT).then_some(address)
}

#[test]
fn every_kind_of_stray_access_stops_the_card_and_raises_every_vector() {
    let strays: [fn(&mut Moment<'_>); 4] = [
        |datapath| datapath.fetch(span(END - 4, 8)),
        |datapath| datapath.place(0, span(END - 4, 8)),
        |datapath| datapath.publish(END - 4, &[1; 8]),
        |datapath| datapath.transmit(&[2; 14], span(END - 4, 8), PLAIN),
    ];
    for stray in strays {
        let mut bench = Bench::new();
        let eventfds: Vec<_> = (0..VECTORS).map(|vector| bench.bind(A, vector)).collect();
        bench.deliver(A, b"payload");
        bench.on(A, stray);
        bench.on(A, |datapath| datapath.publish(BASE, b"late"));

        assert_eq!(fault_address(&mut bench), Some(END));
        assert!(!bench.status(A).is_set(STATUS::READY));
        assert!(eventfds.iter().all(has_fired));
        assert_eq!(bench.peek(BASE, 4), [0; 4]);
        assert_eq!(bench.world.stats().carried, 1);

        bench.world.reset(A);
        bench.run_for(RESET_NS);
        assert!(bench.status(A).matches_all(STATUS::READY::SET + STATUS::DMA_FAULT::CLEAR));
    }
}

#[test]
fn the_real_firmware_faults_on_an_admin_block_that_is_not_mapped() {
    let mut bench = Bench::new();
    bench.world.revive(A);
    bench.world.write32(A, admin::ADDRESS_LOW_OFFSET, ELSEWHERE as u32);
    bench.world.write32(A, doorbell::RING_OFFSET, Doorbell::Admin.number().into());
    let address = fault_address(&mut bench).expect("no fault");
    assert!((ELSEWHERE..ELSEWHERE + BLOCK_BYTES as u64).contains(&address), "{address:#x}");
}

#[test]
fn a_read_only_mapping_serves_reads_and_refuses_writes() {
    let mut bench = Bench::new();
    bench.world.map(A, ELSEWHERE, bench.memory.clone(), 0, 16, false).unwrap();
    bench.on(A, |datapath| datapath.fetch(span(ELSEWHERE, 16)));
    assert_eq!(fault_address(&mut bench), None);
    bench.on(A, |datapath| datapath.publish(ELSEWHERE + 8, b"nope"));
    assert_eq!(fault_address(&mut bench), Some(ELSEWHERE + 8));
    assert_eq!(bench.peek(BASE + 8, 4), [0; 4]);
}

#[test]
fn an_access_may_cross_scattered_mappings() {
    let mut bench = Bench::new();
    for (at, offset, len) in [(0, 300, 3), (3, 100, 4), (7, 201, 5)] {
        bench.world.map(A, ELSEWHERE + at, bench.memory.clone(), offset, len, true).unwrap();
    }
    bench.on(A, |datapath| {
        datapath.publish(ELSEWHERE, b"abcdefghijkl");
        datapath.fetch(span(ELSEWHERE + 1, 10));
    });
    assert_eq!(fault_address(&mut bench), None);
    assert_eq!(bench.peek(BASE + 300, 4), b"abc\0");
    assert_eq!(bench.peek(BASE + 100, 5), b"defg\0");
    assert_eq!(bench.peek(BASE + 200, 7), b"\0hijkl\0");
    let mut fetched = [0; 10];
    assert!(bench.on(A, |datapath| datapath.take_fetched(&mut fetched)));
    assert_eq!(&fetched, b"bcdefghijk");
}

#[test]
fn an_access_does_not_wrap_round_the_address_space() {
    let mut bench = Bench::new();
    for iova in [0, u64::MAX - 7] {
        bench.world.map(A, iova, bench.memory.clone(), 0, 8, true).unwrap();
    }
    bench.on(A, |datapath| datapath.fetch(span(u64::MAX - 7, 16)));
    assert_eq!(fault_address(&mut bench), Some(u64::MAX - 7));
}

#[test]
fn bad_mappings_are_refused() {
    let mut bench = Bench::new();
    let mut map =
        |iova, offset, len| bench.world.map(A, iova, bench.memory.clone(), offset, len, true);
    for (iova, offset, len) in
        [(0, 0, 0), (0, 1, MEMORY_BYTES), (0, usize::MAX, 2), (u64::MAX, 0, 2)]
    {
        assert_eq!(map(iova, offset, len), Err(MapError::BadRange));
    }
    for (iova, len) in [(BASE - 1, 2), (BASE, 1), (END - 1, 2)] {
        assert_eq!(map(iova, 0, len), Err(MapError::Overlap { iova: BASE }));
    }
    assert_eq!([map(BASE - 1, 0, 1), map(END, 0, 1)], [Ok(()), Ok(())]);
    assert_eq!((0..1 << 16).find_map(|iova| map(iova, 0, 1).err()), Some(MapError::Full));
}

#[test]
fn unmapping_stops_dma_that_is_already_queued() {
    for (iova, len, removes) in [
        (BASE, MEMORY_BYTES as u64, true),
        (1, u64::MAX, true),
        (END - 1, 1, true),
        (BASE, 0, false),
        (0, BASE, false),
        (END, u64::MAX, false),
    ] {
        let mut bench = Bench::new();
        bench.on(A, |datapath| datapath.publish(BASE, b"done"));
        bench.world.unmap(A, iova, len);
        assert_eq!(fault_address(&mut bench), removes.then_some(BASE), "{iova:#x} + {len:#x}");
        assert_eq!(bench.peek(BASE, 4) == b"done", !removes);
    }
}

#[test]
fn a_reset_or_a_power_cut_stops_dma_that_is_already_queued() {
    for stop in [World::reset, World::kill] {
        let mut bench = Bench::new();
        bench.on(A, |datapath| {
            datapath.publish(BASE, b"done");
            datapath.reply(&[2; 14], PLAIN);
        });
        stop(&mut bench.world, A);
        bench.run_for(SETTLE_NS);
        assert_eq!(bench.peek(BASE, 4), [0; 4]);
        assert_eq!(bench.world.stats().carried, 0);
    }
}

#[test]
fn without_bus_mastering_dma_and_all_that_is_fenced_behind_it_wait() {
    let mut bench = Bench::new();
    let eventfd = bench.bind(A, 0);
    bench.world.set_bus_master(A, false);
    bench.on(A, |datapath| {
        datapath.reply(&[2; 14], PLAIN);
        datapath.publish(BASE, b"done");
        datapath.interrupt(0);
        datapath.reply(&[2; 14], PLAIN);
    });
    let seen =
        |bench: &Bench| (bench.peek(BASE, 4), has_fired(&eventfd), bench.world.stats().carried);
    assert_eq!(fault_address(&mut bench), None);
    assert_eq!(seen(&bench), (vec![0; 4], false, 1));
    bench.world.set_bus_master(A, true);
    bench.run_for(0);
    assert_eq!(seen(&bench), (b"done".to_vec(), true, 2));
}

#[test]
fn a_full_eventfd_does_not_block_the_card() {
    let mut bench = Bench::new();
    let eventfd = rustix::event::eventfd(0, EventfdFlags::empty()).unwrap();
    rustix::io::write(&eventfd, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    bench.world.set_vector(A, 0, Some(eventfd));
    bench.on(A, |datapath| {
        datapath.interrupt(0);
        datapath.interrupt(VECTORS);
        datapath.publish(BASE, b"done");
    });
    bench.run_for(SETTLE_NS);
    assert_eq!(bench.peek(BASE, 4), b"done");
}

#[test]
fn a_stalled_engine_refuses_new_work_and_says_when_it_recovers() {
    let mut bench = Bench::new();
    bench.deliver(A, b"payload");
    bench.world.set_bus_master(A, false);
    let is_refused = (0..10_000).any(|_| {
        bench.on(A, |datapath| {
            datapath.place(0, span(BASE, 4));
            datapath.hardware.engine.has_news = false;
            datapath.peek_frame(&mut [0; HEAD_BYTES]).is_none() && !datapath.can_transmit()
        })
    });
    assert!(is_refused);
    bench.world.set_bus_master(A, true);
    bench.run_for(SETTLE_NS);
    assert!(bench.on(A, |datapath| datapath.hardware.engine.has_news && datapath.can_transmit()));
    assert_eq!(bench.drain(A).len(), 1);
}

#[test]
fn a_full_receive_buffer_counts_overruns_across_a_reset() {
    const FRAME_BYTES: usize = 4096;
    let mut bench = Bench::new();
    let room = RECEIVE_BUFFER_BYTES / FRAME_BYTES;
    for _ in 0..room + 5 {
        bench.deliver(A, &[0; FRAME_BYTES - 6]);
    }
    assert_eq!(bench.drain(A).len(), room);
    bench.deliver(A, &[0; FRAME_BYTES - 6]);
    assert_eq!(bench.drain(A).len(), 1);
    bench.world.reset(A);
    assert_eq!(bench.world.read32(A, port::OVERRUNS_OFFSET), 5);
}
