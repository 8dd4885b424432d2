//! The firmware under a host that writes what the driver never would.

mod bench;
mod restart;
mod srd;
#[path = "../../../driver/tests/tables/mod.rs"]
mod tables;

use bench::{Bench, ENDPOINT, OTHER_JOB, PEER, REGION, REGION_BYTES};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use uenic_firmware::Profile;
use uenic_firmware::iface::admin::{self, AdminStatus};
use uenic_firmware::iface::queue::{Descriptor, Operation};
use uenic_firmware::iface::{Handle, Status};
use zerocopy::{FromBytes, FromZeros};

fn send(offset_bytes: u64, len_bytes: u32) -> Descriptor {
    Descriptor {
        region: REGION,
        offset_bytes: offset_bytes.into(),
        len_bytes: len_bytes.into(),
        address_handle: PEER,
        operation: Operation::Send as u8,
        ..Descriptor::new_zeroed()
    }
}

#[test]
fn a_bad_descriptor_fails_alone_with_its_status_and_sends_nothing() {
    let mut bench = Bench::with_endpoint();
    let (foreign_region, foreign_peer) = (Handle::new(1, 1), Handle::new(1, 1));
    bench.register_region(foreign_region, OTHER_JOB).unwrap();
    bench.create_address_handle(foreign_peer, OTHER_JOB).unwrap();
    let good = send(0, 8);
    for (descriptor, status) in [
        (send(REGION_BYTES - 7, 8), Status::InvalidRegion),
        (send(u64::MAX, 8), Status::InvalidRegion),
        (Descriptor { region: foreign_region, ..good }, Status::InvalidRegion),
        (Descriptor { region: Handle::new(REGION.index(), 2), ..good }, Status::InvalidRegion),
        (Descriptor { region: Handle::new(u16::MAX, 1), ..good }, Status::InvalidRegion),
        (Descriptor { address_handle: foreign_peer, ..good }, Status::InvalidAddressHandle),
        (Descriptor { address_handle: Handle::default(), ..good }, Status::InvalidAddressHandle),
        (Descriptor { operation: Operation::Receive as u8, ..good }, Status::UnsupportedOperation),
        (Descriptor { operation: 0xFF, ..good }, Status::UnsupportedOperation),
    ] {
        bench.post(descriptor);
        assert_eq!(bench.completions(), [status], "{descriptor:?}");
    }
    assert_eq!(bench.frames_sent(), 0);
    bench.post(send(REGION_BYTES - 8, 8));
    assert_eq!((bench.completions(), bench.frames_sent()), (vec![], 1));
}

#[test]
fn an_impossible_index_stops_that_queue_and_nothing_else() {
    let mut bench = Bench::with_endpoint();
    bench.publish_sends(1 << 20);
    bench.post(send(0, 8));
    assert_eq!((bench.firmware.counters().queue_errors, bench.frames_sent()), (1, 0));
    assert_eq!(bench.command(&admin::DestroyEndpoint { handle: ENDPOINT }), Ok(()));
}

#[test]
fn a_region_cannot_be_taken_back_while_a_send_may_read_it() {
    let mut bench = Bench::with_endpoint();
    let deregister = admin::DeregisterRegion { handle: REGION };
    bench.post(send(0, 8));
    assert_eq!(bench.command(&deregister), Err(AdminStatus::Busy));
    assert_eq!(bench.command(&admin::DestroyAddressHandle { handle: PEER }), Ok(()));
    assert_eq!(bench.completions(), [Status::Flushed]);
    assert_eq!(bench.command(&deregister), Ok(()));
    assert_eq!(bench.command(&deregister), Err(AdminStatus::IllegalParameter));

    // The PSN is still resent, without the bytes.
    bench.forbid_region();
    bench.run_for_ns(1_000_000_000);
    assert!(bench.frames_sent() > 2);
}

#[test]
fn a_message_that_overtakes_its_receives_doorbell_is_delivered() {
    let mut bench = Bench::with_endpoint();
    bench.post(send(0, 0));
    bench.post_receive_without_doorbell(Descriptor {
        operation: Operation::Receive as u8,
        ..send(0, 8)
    });
    bench.echo_last_packet();
    assert_eq!((bench.completions(), bench.firmware.counters().recv_wrs), (vec![Status::Ok], 1));

    bench.post(send(0, 0));
    bench.echo_last_packet();
    assert_eq!((bench.completions(), bench.firmware.counters().rx_not_ready), (vec![], 1));
}

#[test]
fn a_slot_that_is_taken_or_beyond_its_table_is_refused() {
    let mut bench = Bench::with_endpoint();
    assert_eq!(bench.register_region(REGION, 1), Err(AdminStatus::IllegalParameter));
    assert_eq!(bench.register_region(Handle::new(u16::MAX, 1), 1), Err(AdminStatus::NoResources));
    assert_eq!(bench.request(0xEE, [0; admin::BODY_BYTES]), Err(AdminStatus::BadOpcode));
}

/// Small values name real objects far more often than random ones do.
fn nearly_valid_byte() -> impl Strategy<Value = u8> {
    prop_oneof![6 => Just(0), 3 => 0u8..3, 1 => any::<u8>()]
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(4793), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_descriptor_makes_the_card_read_outside_its_region(
        descriptors in prop::collection::vec((prop::array::uniform32(nearly_valid_byte()), 0u8..8), 1..30),
    ) {
        let mut bench = Bench::with_endpoint();
        let mut ended = 0;
        for &(bytes, repairs) in &descriptors {
            let mut descriptor = Descriptor::read_from_bytes(&bytes).unwrap();
            if repairs > 0 {
                descriptor = Descriptor { len_bytes: descriptor.len_bytes, ..send(descriptor.offset_bytes.get() >> (8 * repairs), 0) };
            }
            bench.post(descriptor);
            ended += bench.completions().len();
        }
        bench.run_for_ns(11_000_000_000);
        prop_assert_eq!(ended + bench.completions().len(), descriptors.len());
    }

    #[test]
    fn every_command_is_answered_whatever_it_holds(
        commands in prop::collection::vec((0u8..14, prop::collection::vec(nearly_valid_byte(), admin::BODY_BYTES), any::<bool>()), 1..40),
    ) {
        let mut bench = Bench::with_endpoint();
        bench.post(send(0, 5000));
        for (opcode, mut body, names_an_object) in commands {
            if names_an_object {
                body[..4].copy_from_slice(&[0, 0, 1, 0]);
            }
            // `request` checks the reply's id, phase and status code.
            let _ = bench.request(opcode, body.try_into().unwrap());
            bench.run_for_ns(100_000);
        }
        prop_assert_eq!(bench.command(&admin::QueryDevice {}), Ok(()));
    }
}

/// With the records that are kept in reserve for it.
#[test]
fn a_context_is_within_its_budget_of_memory() {
    let profile = Profile::for_core(512 << 10);
    let (mut sending, mut receiving) = (profile, profile);
    sending.sender.contexts *= 2;
    receiving.receiver.contexts *= 2;
    for (side, doubled) in [("sender", sending), ("receiver", receiving)] {
        let added_bytes = bench::table_bytes(&doubled) - bench::table_bytes(&profile);
        let each_bytes = added_bytes / usize::from(profile.sender.contexts);
        println!("budget: context-{side} {each_bytes}");
        assert!((1..=512).contains(&each_bytes), "{side}: {each_bytes}");
    }
    for kib in [256, 512] {
        println!("budget: tables-{kib} {}", bench::table_bytes(&Profile::for_core(kib << 10)));
    }
}
