//! The cases, in groups by what they need of a back end.

/// Makes a test of each case, for each transport that is named before it, with the attributes that
/// are in the first braces.
macro_rules! cases {
    (@tests $attributes:tt [$($transport:ident)*] $topic:ident::$case:ident) => {
        $(cases!(@test $attributes $transport $topic::$case);)*
    };
    (@test {$(#[$attribute:meta])*} $transport:ident $topic:ident::$case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $transport() {
            let transport = cases!(@transport $transport);
            crate::$topic::$case(crate::rig::Setup { backend: super::BACKEND, transport });
        }
    };
    (@transport rud) => { uenic::Transport::Rud };
    (@transport rod) => { uenic::Transport::Rod };
    (@transport rudi) => { uenic::Transport::Rudi };
    (@transport uud) => { uenic::Transport::Uud };
    (@transport srd) => { uenic::Transport::Srd };
    ($attributes:tt $($transports:tt $topic:ident::$case:ident,)*) => {
        $(mod $case { cases!(@tests $attributes $transports $topic::$case); })*
    };
}

macro_rules! everywhere {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] delivery::each_message_arrives_once_on_a_clean_network,
            [rud srd] delivery::each_message_arrives_once_on_a_faulty_network,
            [rud srd] delivery::sizes_up_to_the_mtu_arrive_intact,
            [rud] delivery::sizes_over_the_mtu_arrive_intact,
            [rud] delivery::ends_with_different_mtus_understand_each_other,
            [srd] delivery::a_datagram_over_the_mtu_fails_alone,
            [rud srd] delivery::messages_move_while_neither_application_polls,
            [rud srd] foreign::foreign_memory_is_filled_in_place_and_no_further,
            [rud] foreign::read_only_pages_that_are_mapped_anew_send_their_new_bytes,
            [rud] foreign::peers_and_the_owner_see_each_others_writes_to_a_foreign_window,
            [rud] foreign::a_null_pointer_is_memory_only_if_it_has_no_bytes,
            [rud srd] races::a_lost_first_ack_causes_a_resend_but_one_delivery,
            [rud srd] races::a_lost_refusal_is_not_taken_for_success,
            [rud srd] races::a_send_succeeds_when_its_ack_is_lost_as_the_receiver_exits,
            [rud srd] races::a_buffer_is_not_read_after_a_late_ack_completes_it,
            [rud srd] waiting::wait_sees_a_message_that_lands_after_the_last_poll,
            [rud] waiting::wait_returns_nothing_at_its_timeout,
            [rud srd] receives::a_send_waits_for_a_receive_to_be_posted,
            [rud srd] receives::not_ready_retries_are_bounded,
            [rud srd] receives::a_short_buffer_fails_the_send_and_stays_posted,
            [rud srd] receives::a_receiver_that_is_not_ready_blocks_no_other,
            [rud srd] addressing::a_wrong_pid_index_or_key_fails_only_its_own_send,
            [rud srd] addressing::another_job_is_out_of_reach,
            [rud srd] addressing::the_other_transport_is_out_of_reach,
            [rud srd] addressing::a_successor_gets_nothing_meant_for_its_predecessor,
            [rud srd] addressing::one_endpoint_reaches_several_peers_and_itself,
            [rud srd] addressing::the_source_of_a_message_takes_a_reply,
            [rud srd] deadlines::a_peer_that_never_answered_is_unreachable,
            [rud srd] deadlines::a_peer_that_stopped_is_unresponsive,
            [rud srd] deadlines::a_dropped_endpoint_is_gone,
            [rud srd] deadlines::a_restarted_peer_is_reachable_again,
            [rud] deadlines::a_dead_peer_holds_up_no_other,
            [rud] limits::a_full_queue_names_itself_and_returns_the_buffer,
            [rud] limits::a_full_table_names_itself_until_there_is_room,
            [rud] limits::objects_of_another_device_are_refused,
            [rud srd] limits::a_place_holds_one_endpoint,
            [rud srd] teardown::objects_drop_in_any_order_beside_a_neighbour,
            [rud] teardown::objects_drop_in_any_order_with_their_device,
            [rud srd] teardown::dropping_an_endpoint_flushes_its_work,
            [rud] teardown::dropping_the_sender_midway_aborts_the_receive,
            [rud] teardown::dropping_the_address_handle_midway_aborts_the_receive,
            [rud] teardown::dropping_the_receiver_midway_fails_the_send,
            [rud srd] counters::contexts_close_when_idle_and_open_again,
            [rud srd] counters::counters_add_up_on_a_faulty_network,
            [rud] tags::a_message_takes_the_oldest_receive_that_admits_it,
            [rud rod] tags::messages_match_in_send_order_on_a_faulty_network,
            [rud srd] payloads::writes_and_reads_take_chains,
        }
    };
}

/// These are about the host's share of the work, and some take seconds of the card's time, so the
/// RTL leaves them out.
macro_rules! on_the_host {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud] tags::a_failed_send_holds_up_no_later_message,
            [rud] tags::a_message_that_never_comes_is_waited_for_only_so_long,
            [rud] tags::a_sender_that_restarts_in_place_is_heard_in_order,
            [rud] tags::a_short_receive_holds_the_start_and_tells_the_length,
            [rud] tags::messages_can_be_peeked_claimed_and_discarded,
            [rud] tags::a_cancelled_receive_comes_back_and_takes_nothing,
            [rud] tags::one_buffer_takes_many_messages_and_can_be_rejoined,
            [rud] tags::direct_and_matching_endpoints_understand_each_other,
            [rud] tags::a_request_that_makes_no_sense_is_refused_with_its_buffer,
            [rud] foreign::tagged_messages_of_any_length_cross_between_foreign_memory,
            [rud] long_messages::long_messages_wait_at_the_sender_and_land_in_any_order,
            [rud] long_messages::long_messages_arrive_when_the_application_has_every_address_handle,
            [rud] long_messages::ends_with_different_eager_limits_understand_each_other,
            [rud] long_messages::an_address_without_a_key_takes_long_messages_too,
            [rud] long_messages::a_peer_that_does_not_poll_is_not_taken_for_dead,
            [rud] long_messages::a_dead_peer_ends_the_wait_at_either_end,
            [rud] long_messages::a_dropped_receiver_ends_the_send,
            [rud] long_messages::a_dropped_sender_ends_the_receive,
            [rud] long_messages::a_dropped_address_handle_ends_both,
            [rud] long_messages::dropping_a_matching_endpoint_returns_every_buffer,
            [rud] floods::the_last_of_very_many_unexpected_messages_can_be_received_first,
            [rud] floods::a_flood_stops_at_the_limit_and_other_peers_go_on,
            [rud] floods::a_sender_that_is_held_back_still_delivers_an_earlier_long_message,
            [rud] floods::tiny_queues_carry_floods_from_all_sides,
            [rud srd] payloads::inline_bytes_are_copied_when_they_are_posted,
            [rud srd] payloads::a_message_is_gathered_and_scattered,
            [rud srd] payloads::quiet_operations_are_counted_and_only_failures_complete,
            [rud] payloads::a_target_counts_what_peers_do,
        }
    };
}

/// One-sided operations, and the modes beside RUD.
macro_rules! beyond_sends {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud rod rudi srd] one_sided::writes_and_reads_land_intact_on_a_faulty_network,
            [rud rod rudi srd] one_sided::a_bad_key_range_or_right_fails_alone_and_touches_nothing,
            [rud rod rudi] one_sided::memory_that_is_taken_back_midway_fails_what_uses_it,
            [rud rod srd] one_sided::a_write_with_data_is_told_once_it_has_landed_and_a_full_queue_pushes_back,
            [rud srd] foreign::writes_and_reads_take_chains_of_foreign_memory,
            [rud] one_sided::a_target_can_count_what_peers_do,
            [rud srd] one_sided::ends_with_different_mtus_read_from_each_other,
            [rud rudi] one_sided::a_path_that_drops_full_packets_says_so_and_carries_short_ones,
            [rud] one_sided::an_absolute_endpoint_serves_other_jobs_only_with_memory_that_allows_it,
            [rud rod] atomics::fetch_and_adds_from_two_hosts_return_each_value_once_on_a_faulty_network,
            [rud] atomics::each_kind_of_atomic_changes_just_its_elements,
            [rud] atomics::a_bad_atomic_fails_alone_and_touches_nothing,
            [rod] modes::messages_arrive_in_order_on_a_faulty_network_while_receives_run_out,
            [rod] modes::each_operation_sees_the_writes_and_atomics_before_it,
            [rudi] modes::rudi_leaves_no_state_at_its_target_and_needs_memory_that_allows_it,
            [uud] modes::a_datagram_is_sent_once_and_arrives_whole_or_not_at_all,
            [rud rod srd] modes::a_restarted_peer_gets_nothing_of_its_predecessors_and_is_reachable_again,
            [rud] modes::the_modes_reach_each_other_and_share_a_device_with_srd,
        }
    };
}

/// Virtual time has one thread, and no descriptor can wait for it.
macro_rules! in_real_time {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] waiting::the_descriptor_shows_a_message_that_lands_after_the_last_poll,
            [rud srd] waiting::tokio_tasks_play_ping_pong,
            [rud srd] waiting::queues_work_on_other_threads,
            [rud] waiting::dropping_an_endpoint_wakes_a_thread_that_waits,
            [rud] long_messages::the_descriptor_wakes_a_sender_whose_receiver_has_gone,
        }
    };
}

/// These need a descriptor, and a card to kill.
macro_rules! on_live_cards {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud] waiting::the_descriptor_shows_a_card_that_died_after_the_last_poll,
        }
    };
}

/// Only here does the transport itself use DMA, descriptors and doorbells.
macro_rules! with_offload {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] races::an_ack_that_overtakes_a_resends_dma_waits_for_it,
            [rud srd] counters::a_batch_rings_one_doorbell_and_reads_no_register,
            [rud srd] counters::loss_costs_the_host_no_descriptors,
        }
    };
}

/// These need a card to kill, or Ethernet frames to forge.
macro_rules! on_the_simulator {
    ($attributes:tt) => {
        cases! {
            $attributes
            [rud srd] hostile::a_dead_card_fails_everything_and_returns_the_buffers,
            [rud srd] hostile::bad_frames_are_counted_and_disturb_nothing,
            [rud srd] hostile::each_kind_of_bad_frame_has_its_counter,
        }
    };
}

macro_rules! backends {
    ($attributes:tt $($module:ident: $backend:ident => $($group:ident)*;)*) => {$(
        mod $module {
            const BACKEND: crate::rig::Backend = crate::rig::Backend::$backend;
            $($group!($attributes);)*
        }
    )*};
}
