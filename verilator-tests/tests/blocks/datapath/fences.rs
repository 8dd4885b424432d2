//! `uenic_fences`, `uenic_order` and `uenic_msix`. `mixed` checks the same rules under random load.

use uenic_regs::local::datapath::{INTERRUPT_ADDRESS, TRANSMIT};

use super::on_every_rig;
use super::rig::{PLAIN, Rig, VECTORS};
use crate::Named;

const LATENCY_CYCLES: u64 = 500;

#[test]
fn each_kind_of_fence_waits_for_each_kind_of_access() {
    let accesses: [fn(&mut Rig) -> u64; 4] = [
        |rig| rig.transmit(&[1; 3000], 14, TRANSMIT::LOOP_BACK::SET).unwrap(),
        |rig| rig.fetch(&[1; 1024]),
        |rig| rig.place(0, 3000),
        |rig| rig.publish(&[1; 64]),
    ];
    // Each returns when it took effect.
    let fences: [fn(&mut Rig) -> u64; 3] = [
        |rig| {
            let address = rig.publish(&[2; 4]);
            rig.run(100);
            rig.axi.write_latency_cycles = 1;
            rig.finish();
            rig.host.buffer(address).touched.unwrap().0
        },
        |rig| {
            rig.store(INTERRUPT_ADDRESS, 1);
            rig.finish();
            rig.interrupts.pop().unwrap().1
        },
        |rig| {
            rig.transmit(&[2; 62], 62, TRANSMIT::FENCED::SET);
            rig.finish();
            rig.sent_cycles.pop().unwrap()
        },
    ];
    on_every_rig(|rig| {
        rig.source.send(vec![0; 3000]);
        rig.wait_for_frame();
        for (access, fence) in accesses.iter().flat_map(|access| fences.map(|it| (access, it))) {
            rig.axi.read_latency_cycles = 4 * LATENCY_CYCLES;
            rig.axi.write_latency_cycles = LATENCY_CYCLES;
            let address = access(rig);
            let effect_cycle = fence(rig);
            assert!(effect_cycle > rig.host.buffer(address).touched.unwrap().1);
        }
    });
}

#[test]
fn a_fetch_reads_after_an_earlier_publish_has_landed() {
    on_every_rig(|rig| {
        rig.axi.write_latency_cycles = LATENCY_CYCLES;
        let addresses = [rig.publish(&[1; 4]), rig.fetch(&[2; 4])];
        rig.finish();
        let [published, fetched] = addresses.map(|it| rig.host.buffer(it).touched.unwrap());
        assert!(published.1 < fetched.0);
    });
}

#[test]
fn any_number_of_later_places_may_pass_a_waiting_fence() {
    on_every_rig(|rig| {
        rig.source.send(vec![0; 100]);
        rig.wait_for_frame();
        // The second payload has no room until the wire moves.
        let percent = std::mem::replace(&mut rig.sink.stalls.percent, 100);
        (0..2).for_each(|_| _ = rig.transmit(&[5; 9000], 14, PLAIN));
        rig.store(INTERRUPT_ADDRESS, 1);
        for _ in 0..100 {
            let address = rig.place(0, 8);
            rig.run_until(|rig| rig.host.buffer(address).touched.is_some());
        }
        assert_eq!(rig.interrupts, []);
        rig.sink.stalls.percent = percent;
        rig.finish();
        assert_eq!(rig.interrupts.len(), 1);
    });
}

#[test]
fn vectors_are_raised_in_order_and_those_that_the_card_lacks_are_ignored() {
    on_every_rig(|rig| {
        let vectors = [0, 15, 15, 16, 3, 256, 0xFFFF, 1];
        vectors.iter().for_each(|&vector| rig.store(INTERRUPT_ADDRESS, vector));
        rig.finish();
        assert_eq!(rig.interrupts.iter().map(|it| it.0).collect::<Vec<_>>(), [0, 15, 15, 3, 1]);
        assert_eq!(rig.faults, 0);
    });
}

#[test]
fn a_stop_raises_every_vector_in_spite_of_its_flush() {
    on_every_rig(|rig| {
        rig.design.drive("raise_all", true);
        rig.step();
        rig.design.drive("raise_all", false);
        rig.flush();
        rig.finish();
        rig.interrupts.sort_unstable();
        assert!(rig.interrupts.iter().map(|it| it.0).eq(0..VECTORS));
    });
}
