//! One suite, written against the public API, for every back end.
//!
//! The cases are in a file per topic. This file says which groups of them run where. A failing test
//! prints its seed, and `UENIC_TEST_SEED` chooses another.
#![cfg(feature = "sim")]

mod addressing;
mod atomics;
#[macro_use]
mod cases;
mod counters;
mod deadlines;
mod delivery;
mod floods;
mod foreign;
mod hostile;
mod key_refusals;
mod keys;
mod limits;
mod long_messages;
#[path = "../loopback/mod.rs"]
mod loopback;
mod matched;
mod modes;
mod node;
mod one_sided;
mod onlooker;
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

/// A few cases, for a back end that differs from another only in its packets' outer headers.
macro_rules! in_brief {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] delivery::each_message_arrives_once_on_a_faulty_network,
            [rud] delivery::sizes_over_the_mtu_arrive_intact,
            [rud srd] addressing::one_endpoint_reaches_several_peers_and_itself,
            [rud srd] addressing::the_source_of_a_message_takes_a_reply,
            [rud rudi] one_sided::writes_and_reads_land_intact_on_a_faulty_network,
            [rud] atomics::each_kind_of_atomic_changes_just_its_elements,
            [rud] deadlines::a_peer_that_never_answered_is_unreachable,
        }
    };
}

/// With `in_brief`, these send every kind of packet, each of which must stay in its secure domain.
macro_rules! each_kind_of_packet {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] counters::counters_add_up_on_a_faulty_network,
            [rud srd] races::a_lost_first_ack_causes_a_resend_but_one_delivery,
            [srd] receives::a_send_waits_for_a_receive_to_be_posted,
            [rud] teardown::dropping_the_sender_midway_aborts_the_receive,
            [rud] teardown::dropping_the_receiver_midway_fails_the_send,
            [rud] floods::a_sender_that_is_held_back_still_delivers_an_earlier_long_message,
            [rud] long_messages::long_messages_wait_at_the_sender_and_land_in_any_order,
            [rod srd] one_sided::ends_with_different_mtus_read_from_each_other,
            [rudi] one_sided::a_path_that_drops_full_packets_says_so_and_carries_short_ones,
            [rud rod] atomics::fetch_and_adds_from_two_hosts_return_each_value_once_on_a_faulty_network,
            [rod] modes::messages_arrive_in_order_on_a_faulty_network_while_receives_run_out,
            [rud rod srd] modes::a_restarted_peer_gets_nothing_of_its_predecessors_and_is_reachable_again,
        }
    };
}

/// What a job with keys must do besides.
macro_rules! with_keys {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] keys::a_capture_shows_no_payload,
            [uud] keys::replayed_and_altered_packets_are_counted_and_dropped,
            [rud] keys::nothing_passes_without_the_key_in_either_direction,
            [rud] keys::keys_change_under_traffic_without_losing_a_packet,
            [rud srd] keys::keys_change_on_a_faulty_network,
            [rud] keys::no_key_and_iv_repeat_across_restarts_and_losses_of_power,
        }
    };
}

/// These need frames to replay, or registers.
macro_rules! with_keys_on_cards {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud rod srd] keys::a_recorded_exchange_delivers_nothing_to_a_restarted_target,
            [rud] keys::no_key_and_iv_repeat_across_a_reset_and_an_update,
            [rud] keys::no_register_or_retained_word_shows_a_key,
        }
    };
}

backends! {
    {}
    keyed_sim: KeyedSim => in_brief each_kind_of_packet with_keys with_keys_on_cards;
    keyed_sim_card_to_host: KeyedSimCardToHost => in_brief with_keys with_keys_on_cards;
    keyed_sim_host_to_card: KeyedSimHostToCard => in_brief with_keys;
    keyed_sim_ipv6: KeyedSimIpv6 => in_brief with_keys;
    keyed_udp_standard: KeyedUdpStandard => with_keys;
    keyed_udp_per_process: KeyedUdpPerProcess => in_brief each_kind_of_packet with_keys;
    sim: Sim => everywhere beyond_sends on_the_host on_the_simulator with_offload;
    sim_offload_off: SimOffloadOff => everywhere beyond_sends on_the_host on_the_simulator;
    sim_card_to_host: SimCardToHost => everywhere beyond_sends on_the_host on_the_simulator;
    sim_host_to_card: SimHostToCard => everywhere on_the_simulator;
    sim_ipv6: SimIpv6 => everywhere beyond_sends on_the_host;
    sim_ipv6_offload_off: SimIpv6OffloadOff => in_brief;
    live_offload_off: LiveOffloadOff => in_real_time on_live_cards;
    vfio_user: VfioUser => everywhere beyond_sends on_the_host in_real_time on_live_cards with_offload;
    udp_standard: UdpStandard => everywhere beyond_sends in_real_time;
    udp_per_process: UdpPerProcess => everywhere beyond_sends on_the_host in_real_time;
    broker_vfio_user: BrokerVfioUser => everywhere beyond_sends on_the_host in_real_time on_live_cards with_offload;
    broker_udp: BrokerUdp => everywhere beyond_sends in_real_time;
    broker_sim: BrokerSim => in_brief in_real_time on_live_cards;
    broker_offload_off: BrokerOffloadOff => in_brief in_real_time on_live_cards;
}

backends! {
    { #[ignore = "needs the RISC-V image; run by cargo xtask test firmware"] }
    image: Image => everywhere on_the_simulator with_offload;
    image_in_256_kib: SmallImage => everywhere beyond_sends on_the_host on_the_simulator with_offload;
    keyed_image: KeyedImage => in_brief with_keys with_keys_on_cards;
    image_ipv6: ImageIpv6 => in_brief;
    image_to_host: ImageToHost => everywhere beyond_sends on_the_simulator;
}

backends! {
    { #[ignore = "needs root, for a network namespace; run by cargo xtask test net"] }
    udp_ipv6_standard: UdpIpv6Standard => in_brief;
    udp_ipv6_per_process: UdpIpv6PerProcess => everywhere beyond_sends;
}
