//! A reset in mid-transfer. The bus models object if a burst or a frame is left unfinished.

use uenic_regs::local::datapath::{INTERRUPT_ADDRESS, TRANSMIT};
use uenic_regs::local::system::EVENTS;

use super::on_every_rig;
use super::rig::PLAIN;
use crate::Named;

#[test]
fn a_flush_at_any_moment_drains_the_bus_and_leaves_nothing_behind() {
    on_every_rig(|rig| {
        let frame = rig.dice.bytes(3000);
        for _ in 0..30 {
            rig.axi.read_latency_cycles = rig.dice.size(1..=200) as u64;
            rig.axi.write_latency_cycles = rig.dice.size(1..=200) as u64;
            (0..4).for_each(|_| rig.source.send(frame.clone()));
            rig.wait_for_frame();
            rig.transmit(&frame, 14, PLAIN);
            rig.transmit(&frame, 14, TRANSMIT::LOOP_BACK::SET);
            rig.fetch(&frame[..1024]);
            rig.place(0, frame.len());
            rig.publish(&frame[..64]);
            rig.store(INTERRUPT_ADDRESS, 2);
            rig.store_head(&frame[..10]);
            let delay = rig.dice.within(0..=8000 / rig.beat_bytes);
            rig.run(delay);

            rig.design.drive("accept_frames", false);
            rig.flush();
            let accesses = rig.host.accesses;
            rig.finish();
            assert_eq!(rig.host.accesses, accesses);
            assert!(rig.sink.frames.iter().all(|sent| *sent == frame));
            assert_eq!(rig.design.read("events"), u64::from(EVENTS::ROOM::SET.value));
            rig.design.drive("accept_frames", true);
            rig.expect_health();
        }
        assert!(rig.sink.aborted > 0, "no flush met a frame on the wire");
        assert_eq!((rig.faults, rig.dma_faults.len()), (0, 0));
    });
}

#[test]
fn a_flush_waits_for_the_host_but_not_for_the_mac() {
    on_every_rig(|rig| {
        let percent = std::mem::replace(&mut rig.sink.stalls.percent, 100);
        rig.transmit(&[1; 2000], 14, PLAIN);
        rig.run_until(|rig| rig.design.is("m_axis_tx_tvalid"));
        rig.axi.is_paused = true;
        // The host may unmap memory as it resets the card, and that is no fault.
        let address = rig.fetch(&[2; 4]);
        rig.host.refused_page = Some(address & !0xFFF);
        rig.run_until(|rig| rig.axi.open_reads() > 0);

        rig.design.drive("flush", true);
        rig.run(2000);
        assert!(!rig.design.is("flushed"));
        rig.axi.is_paused = false;
        rig.flush();
        rig.host.refused_page = None;
        rig.sink.stalls.percent = percent;
        rig.expect_health();
        assert_eq!((rig.sink.aborted, rig.dma_faults.len()), (1, 0));
    });
}

#[test]
fn a_flush_frees_a_core_that_is_stalled() {
    on_every_rig(|rig| {
        rig.design.drive("bus_master", false);
        (0..17).for_each(|_| rig.store(INTERRUPT_ADDRESS, 0));
        rig.run(10);
        assert!(rig.design.is("stalled"));
        rig.flush();
        assert!(!rig.design.is("stalled"));
        rig.design.drive("bus_master", true);
        rig.expect_health();
        assert_eq!(rig.interrupts, []);
    });
}
