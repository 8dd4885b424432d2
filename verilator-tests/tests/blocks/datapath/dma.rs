//! `uenic_dma_reader`, `uenic_dma_writer` and `uenic_fetch_buffer`.

use uenic_regs::local::datapath::{FETCH_ADDRESS, INTERRUPT_ADDRESS, PUBLISH_ADDRESS};
use uenic_regs::local::datapath::{TRANSMIT, TRANSMIT_ADDRESS};
use uenic_regs::local::system::EVENTS;

use super::host::PAGE_BYTES;
use super::on_every_rig;
use super::rig::{PLAIN, Rig};
use crate::Named;

#[test]
fn a_place_writes_just_its_bytes_from_any_offset_to_any_alignment() {
    on_every_rig(|rig| {
        let frame = rig.dice.bytes(400);
        rig.source.send(frame.clone());
        rig.wait_for_frame();
        let mut parts = Vec::new();
        for lane in 0..rig.beat_bytes {
            for offset in (0..rig.beat_bytes).step_by(rig.beat_bytes / 16 * 2 + 1) {
                let part = &frame[offset..][..rig.dice.size(1..=300)];
                let address = rig.host.add(lane, part.iter().map(|byte| !byte).collect(), true);
                rig.place_at(address, offset, part.len());
                parts.push((address, part));
            }
        }
        rig.finish();
        parts.iter().for_each(|&(address, part)| assert_eq!(rig.host.buffer(address).bytes, part));
    });
}

#[test]
fn publishes_of_every_size_land_at_any_alignment() {
    on_every_rig(|rig| {
        let all: Vec<_> = (0..640).map(|n| rig.dice.bytes(1 + n % 64)).collect();
        let addresses: Vec<_> = all.iter().map(|bytes| rig.publish(bytes)).collect();
        rig.finish();
        for (bytes, address) in all.iter().zip(addresses) {
            assert_eq!(&rig.host.buffer(address).bytes, bytes);
        }
    });
}

#[test]
fn eight_fetches_are_outstanding_at_once_and_finish_in_order() {
    on_every_rig(|rig| {
        for round in 0..6 {
            let mut size = || if round == 0 { 1024 } else { rig.dice.size(1..=1024) };
            let all = [(); 8].map(|()| size()).map(|len| rig.dice.bytes(len));
            rig.axi.is_paused = true;
            all.iter().for_each(|bytes| _ = rig.fetch(bytes));
            rig.run_until(|rig| rig.axi.open_reads() >= 8);
            assert!(!rig.has_event(EVENTS::FETCHED::SET));
            rig.axi.is_paused = false;
            all.iter().for_each(|bytes| assert_eq!(&rig.take_fetched(bytes.len()), bytes));
            assert!(!rig.has_event(EVENTS::FETCHED::SET));
        }
    });
}

#[test]
fn a_stalled_wire_does_not_hold_up_a_fetch() {
    on_every_rig(|rig| {
        rig.sink.stalls.percent = 100;
        (0..2).for_each(|_| _ = rig.transmit(&[5; 9000], 14, PLAIN));
        rig.fetch(&[6; 64]);
        assert_eq!(rig.take_fetched(64), [6; 64]);
    });
}

#[test]
fn without_bus_mastering_all_work_for_the_host_waits() {
    on_every_rig(|rig| {
        rig.design.drive("bus_master", false);
        rig.source.send(vec![1; 100]);
        rig.wait_for_frame();
        rig.store(INTERRUPT_ADDRESS, 3);
        let (placed, published) = (rig.place(0, 100), rig.publish(&[2; 8]));
        rig.fetch(&[3; 8]);
        rig.transmit(&[4; 100], 14, PLAIN);
        rig.run(1000);
        assert!(rig.axi.is_idle() && rig.host.accesses == 0 && rig.interrupts.is_empty());

        rig.design.drive("bus_master", true);
        rig.finish();
        assert_eq!(rig.host.buffer(placed).bytes, [1; 100]);
        assert_eq!(rig.host.buffer(published).bytes, [2; 8]);
        assert_eq!(rig.take_fetched(8), [3; 8]);
        assert_eq!((rig.sink.frames.len(), rig.interrupts.len()), (1, 1));
    });
}

#[test]
fn an_error_response_is_reported_with_its_address_and_no_fence_passes_it() {
    const LEN: usize = 1000;
    let commands: [fn(&mut Rig); 4] = [
        |rig| rig.store(TRANSMIT_ADDRESS, LEN as u32),
        |rig| rig.store(FETCH_ADDRESS, LEN as u32),
        |rig| rig.store(uenic_regs::local::datapath::PLACE_ADDRESS, LEN as u32),
        |rig| rig.store(PUBLISH_ADDRESS, 0),
    ];
    on_every_rig(|rig| {
        // The refused page holds the start of the transfer, or only its end.
        for (kind, is_late) in
            (0..4).map(|kind| (kind, false)).chain((0..3).map(|kind| (kind, true)))
        {
            let free = rig.host.free_address();
            let boundary = free.next_multiple_of(PAGE_BYTES) + PAGE_BYTES;
            let address = rig.host.add((boundary - 500 - free) as usize, vec![0; LEN], true);
            rig.host.add(PAGE_BYTES as usize, Vec::new(), false);
            rig.host.refused_page = Some(if is_late { boundary } else { boundary - PAGE_BYTES });
            rig.source.send(vec![1; LEN]);
            rig.wait_for_frame();

            rig.axi.is_paused = true;
            rig.aim(address);
            commands[kind](rig);
            let published = rig.publish(&[1; 4]);
            rig.store(INTERRUPT_ADDRESS, 0);
            rig.transmit(&[2; 62], 62, TRANSMIT::FENCED::SET);
            rig.axi.is_paused = false;
            rig.finish();
            let late = rig.publish(&[1; 4]);
            rig.finish();

            assert_eq!(
                std::mem::take(&mut rig.dma_faults),
                [if is_late { boundary } else { address }]
            );
            assert_eq!([published, late].map(|it| rig.host.buffer(it).touched), [None; 2]);
            assert!(rig.interrupts.is_empty() && rig.sink.frames.is_empty());
            assert!(!rig.has_event(EVENTS::FETCHED::SET));
            rig.flush();
            rig.expect_health();
        }
    });
}
