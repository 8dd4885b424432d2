//! The whole card. One binary holds all these tests, so that they share one boot.

mod bad_input;
mod confinement;
mod program;
mod registers;
mod system;
mod twins;
mod update;

// The driver's conformance suite, as it is. Its parts for other back ends go unused.
#[macro_use]
#[allow(unused_macros)]
#[path = "../../../driver/tests/conformance/cases.rs"]
mod cases;
#[path = "../../../driver/tests/conformance/addressing.rs"]
mod addressing;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/atomics.rs"]
mod atomics;
#[path = "../../../driver/tests/conformance/counters.rs"]
mod counters;
#[path = "../../../driver/tests/conformance/deadlines.rs"]
mod deadlines;
#[path = "../../../driver/tests/conformance/delivery.rs"]
mod delivery;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/foreign.rs"]
mod foreign;
#[path = "../../../driver/tests/conformance/hostile.rs"]
mod hostile;
#[path = "../../../driver/tests/conformance/limits.rs"]
mod limits;
#[allow(dead_code)]
#[path = "../../../driver/tests/loopback/mod.rs"]
mod loopback;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/matched.rs"]
mod matched;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/modes.rs"]
mod modes;
#[path = "../../../driver/tests/conformance/node.rs"]
mod node;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/one_sided.rs"]
mod one_sided;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/onlooker.rs"]
mod onlooker;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/payloads.rs"]
mod payloads;
#[path = "../../../driver/tests/conformance/races.rs"]
mod races;
#[path = "../../../driver/tests/conformance/receives.rs"]
mod receives;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/relay.rs"]
mod relay;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/rig.rs"]
mod rig;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/tags.rs"]
mod tags;
#[path = "../../../driver/tests/conformance/teardown.rs"]
mod teardown;
#[path = "../../../driver/tests/conformance/traffic.rs"]
mod traffic;
#[allow(dead_code)]
#[path = "../../../driver/tests/conformance/waiting.rs"]
mod waiting;

use uenic::sim::Fabric;
use uenic_verilator_tests::card::Build;

/// Divides the counts and sizes of the suite's heavy cases.
const SCALE: u64 = 10;

/// Makes the two cards that every case uses RTL. The third, which few do, stays simulated.
fn prepare(fabric: &Fabric) {
    let mut build = Build::booted();
    build.starts_late = true;
    (0..2).for_each(|card| drop(build.plug_into(fabric, card)));
}

/// The cases of the other groups that ask something new of the hardware.
macro_rules! new_to_the_hardware {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud rudi] one_sided::writes_and_reads_land_intact_on_a_faulty_network,
            [rud] one_sided::memory_that_is_taken_back_midway_fails_what_uses_it,
            [rud] one_sided::a_write_with_data_is_told_once_it_has_landed_and_a_full_queue_pushes_back,
            [rud] atomics::each_kind_of_atomic_changes_just_its_elements,
            [rod] modes::each_operation_sees_the_writes_and_atomics_before_it,
            [uud] modes::a_datagram_is_sent_once_and_arrives_whole_or_not_at_all,
        }
    };
}

backends! {
    {}
    conformance: Sim => everywhere new_to_the_hardware on_the_simulator with_offload;
}
