//! `uenic_commands`.

use uenic_regs::local::datapath::*;
use uenic_regs::local::system::EVENTS;

use super::on_every_rig;
use super::rig::{Flags, Rig};
use crate::Named;

fn transmit(rig: &mut Rig, head_bytes: usize, flags: Flags) {
    rig.store_head(&vec![0; head_bytes]);
    rig.store(TRANSMIT_ADDRESS, flags.value);
}

fn with_frame(rig: &mut Rig, offset: usize, len: usize) {
    rig.source.send(vec![0; 100]);
    rig.wait_for_frame();
    rig.place_at(0, offset, len);
}

fn store_at(rig: &mut Rig, address: u64, register: u32, value: u32) {
    rig.aim(address);
    rig.store(register, value);
}

#[test]
fn an_impossible_command_faults_once_and_touches_nothing() {
    type Case = (&'static str, fn(&mut Rig));
    let cases: [Case; 15] = [
        ("65 words of head", |rig| (0..65).for_each(|_| rig.store(HEAD_ADDRESS, 0))),
        ("fenced payload", |rig| transmit(rig, 62, TRANSMIT::FENCED::SET + TRANSMIT::BYTES.val(1))),
        ("trimmed payload", |rig| {
            transmit(rig, 62, TRANSMIT::TRIM.val(1) + TRANSMIT::BYTES.val(1))
        }),
        ("seal without headers", |rig| transmit(rig, 38, TRANSMIT::SEAL::SET)),
        ("16 words of data", |rig| (0..16).for_each(|_| rig.store(DATA_ADDRESS, 0))),
        ("empty fetch", |rig| store_at(rig, 0, FETCH_ADDRESS, 0)),
        ("long odd fetch", |rig| store_at(rig, 3, FETCH_ADDRESS, 1022)),
        ("long fetch", |rig| store_at(rig, 0, FETCH_ADDRESS, 1025)),
        ("nothing fetched", |rig| rig.store(FETCH_TAKEN_ADDRESS, 0)),
        ("nothing to release", Rig::release),
        ("nothing to place", |rig| rig.place_at(0, 0, 1)),
        ("place past the end", |rig| with_frame(rig, 50, 51)),
        ("place that wraps", |rig| with_frame(rig, 16383, 2)),
        ("unfinished fetch", |rig| {
            rig.design.drive("bus_master", false);
            rig.store(FETCH_ADDRESS, 4);
            rig.store(FETCH_TAKEN_ADDRESS, 0);
        }),
        ("ninth fetch", |rig| {
            rig.design.drive("bus_master", false);
            (0..9).for_each(|_| rig.store(FETCH_ADDRESS, 4));
        }),
    ];
    on_every_rig(|rig| {
        for (name, case) in cases {
            (rig.faults, rig.host.accesses) = (0, 0);
            case(rig);
            rig.run(200);
            assert_eq!((rig.faults, rig.host.accesses, rig.sink.frames.len()), (1, 0, 0), "{name}");
            rig.flush();
            rig.design.drive("bus_master", true);
            rig.expect_health();
        }
    });
}

#[test]
fn commands_that_ask_for_nothing_do_nothing() {
    on_every_rig(|rig| {
        rig.place_at(0, 500, 0);
        rig.store(DOORBELL_TAKEN_ADDRESS, 0);
        rig.store(FRAME_ADDRESS, u32::MAX);
        transmit(rig, 0, TRANSMIT::TRIM.val(3));
        rig.finish();
        assert_eq!((rig.faults, rig.host.accesses, rig.sink.frames.len()), (0, 0, 0));
        assert_eq!([FRAME_ADDRESS, DOORBELL_ADDRESS].map(|address| rig.load(address)), [0; 2]);
        rig.expect_health();
    });
}

#[test]
fn a_doorbell_shows_until_it_is_taken() {
    on_every_rig(|rig| {
        rig.design.drive("doorbell_valid", true);
        for number in [1023u16, 0, 1023] {
            rig.design.drive("doorbell_number", number);
            rig.step();
        }
        rig.design.drive("doorbell_valid", false);
        rig.finish();
        for number in [1023, 0] {
            let shown = (DOORBELL::PENDING::SET + DOORBELL::NUMBER.val(number)).value;
            assert_eq!([(); 2].map(|()| rig.load(DOORBELL_ADDRESS)), [shown; 2]);
            assert!(rig.has_event(EVENTS::DOORBELL::SET));
            rig.store(DOORBELL_TAKEN_ADDRESS, 0);
        }
        assert!(!rig.has_event(EVENTS::DOORBELL::SET));
        assert_eq!(rig.load(DOORBELL_ADDRESS), 0);
    });
}

#[test]
fn an_event_ends_with_the_store_that_answers_it() {
    on_every_rig(|rig| {
        rig.source.send(vec![0; 100]);
        rig.wait_for_frame();
        rig.release();
        rig.design.drive("mtu", 12_000u16);
        rig.sink.stalls.percent = 100;
        assert!(!rig.has_event(EVENTS::FRAME::SET));
        rig.transmit(&[0; 12_000], 0, super::rig::PLAIN);
        for _ in 0..20 {
            assert!(!rig.has_event(EVENTS::ROOM::SET));
            rig.step();
        }
    });
}
