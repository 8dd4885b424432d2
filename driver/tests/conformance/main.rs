//! One suite, written against the public API, for every back end.
//!
//! The cases are in a file per topic. This file says which groups of them run where. A failing test
//! prints its seed, and `UENIC_TEST_SEED` chooses another.
#![cfg(feature = "sim")]

mod addressing;
#[macro_use]
mod cases;
mod counters;
mod deadlines;
mod delivery;
mod floods;
mod foreign;
mod hostile;
mod limits;
mod long_messages;
#[path = "../loopback/mod.rs"]
mod loopback;
mod matched;
mod node;
mod payloads;
mod races;
mod receives;
mod relay;
mod rig;
mod tags;
mod teardown;
mod traffic;
mod waiting;

/// Divides the counts and sizes of the heavy cases. The RTL's run of this suite sets it higher.
const SCALE: u64 = 1;

/// Is shown each fabric in virtual time. The RTL's run of this suite replaces the cards here.
fn prepare(_fabric: &uenic::sim::Fabric) {}

backends! {
    {}
    sim: Sim => everywhere on_the_host on_the_simulator with_offload;
    sim_offload_off: SimOffloadOff => everywhere on_the_host on_the_simulator;
    sim_card_to_host: SimCardToHost => everywhere on_the_host on_the_simulator;
    sim_host_to_card: SimHostToCard => everywhere on_the_simulator;
    live_offload_off: LiveOffloadOff => in_real_time on_live_cards;
    vfio_user: VfioUser => everywhere on_the_host in_real_time on_live_cards with_offload;
    udp_standard: UdpStandard => everywhere in_real_time;
    udp_per_process: UdpPerProcess => everywhere on_the_host in_real_time;
}

backends! {
    { #[ignore = "needs the RISC-V image; run by cargo xtask test firmware"] }
    image: Image => everywhere on_the_simulator with_offload;
    image_in_256_kib: SmallImage => everywhere on_the_host on_the_simulator with_offload;
    image_to_host: ImageToHost => everywhere on_the_simulator;
}
