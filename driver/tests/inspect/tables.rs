//! Contexts, jobs and counters.

use std::time::Duration;

use uenic::inspect::{Lane, Phase};
use uenic::sim::PacketKind;
use uenic::{Address, Offload};

use crate::pair::{OFFLOADS, PACKET_BYTES, Pair, Side, fabric};

#[test]
fn both_ends_contexts_show_a_packet_that_keeps_being_lost() {
    for offload in OFFLOADS {
        let fabric = fabric();
        let mut pair = Pair::on_cards(&fabric, offload);
        pair.transfer(4 * PACKET_BYTES);
        let doomed = pair.sender.manager.contexts().unwrap().initiators[0].next_psn.wrapping_add(1);
        fabric.drop_if(move |p| p.kind() == PacketKind::Data && p.psn() == Some(doomed));
        pair.post(5 * PACKET_BYTES);
        fabric.run_for(Duration::from_millis(5));

        let [near, far] = [&pair.sender, &pair.receiver].map(|s| s.manager.contexts().unwrap());
        let ([sending], [], [], [receiving]) =
            (&near.initiators[..], &near.targets[..], &far.initiators[..], &far.targets[..])
        else {
            panic!("{near:?} {far:?}");
        };
        assert_eq!((sending.peer.ip(), receiving.peer.ip()), (fabric.ip(1), fabric.ip(0)));
        assert_eq!((sending.id, sending.remote_id), (receiving.remote_id, receiving.id));
        assert_eq!((sending.lane, sending.phase, sending.job), (Lane::Bulk, Phase::Open, 1));
        assert_eq!([sending.finished_psn, receiving.cumulative_psn], [doomed.wrapping_sub(1); 2]);
        assert_eq!((receiving.out_of_order, receiving.partial_messages), (3, 1));
        assert_eq!((sending.window_bytes, sending.paths), (512 << 10, 256));
        assert!((10_000..30_000).contains(&sending.round_trip_ns), "{sending:?}");
        assert!(sending.silent_rounds > 1 && sending.timeout_ns > 50_000, "{sending:?}");
    }
}

#[test]
fn a_table_of_many_pages_is_read_whole() {
    let fabric = fabric();
    for side in [Side::on_card(&fabric, 0, Offload::On), Side::on_udp()] {
        let own = side.endpoint.address();
        let address = |host| {
            let mut address = Address::new([127, 1, 0, host]);
            address.port = own.port;
            address
        };
        let hosts = 1..=200;
        let _handles: Vec<_> =
            hosts.clone().map(|h| side.device.address_handle(address(h)).unwrap()).collect();
        let mut found: Vec<_> =
            side.manager.neighbours().unwrap().iter().map(|n| n.peer.ip()).collect();
        found.sort();
        assert_eq!(found, Vec::from_iter(hosts.map(|host| address(host).ip)));
    }
}

#[test]
fn a_job_is_charged_for_each_object_and_for_its_memory() {
    for offload in OFFLOADS {
        let fabric = fabric();
        assert_eq!(fabric.manage(0).unwrap().jobs().unwrap(), []);
        let side = Side::on_card(&fabric, 0, offload);
        let job = || side.manager.jobs().unwrap().remove(0);
        let before = job();
        assert_eq!((before.id, before.hca_handle, before.hca_object), (1, 1, 2));

        let region = side.device.region(1 << 20).unwrap();
        // With offload off, the card reaches only the raw queue's buffers.
        let pinned_bytes = before.pinned_bytes + if offload == Offload::On { 1 << 20 } else { 0 };
        assert_eq!((job().hca_object, job().pinned_bytes), (3, pinned_bytes));
        drop(region);
        assert_eq!(job(), before);
    }
}
