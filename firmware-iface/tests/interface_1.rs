//! Interface 1, as it was released. Cards hold firmware that was built to these numbers.
//!
//! No number here is ever changed or regenerated. A release that adds to the interface adds lines, and
//! one that renames something renames it here. Reserved bytes are left out, as they may get a use.

use std::mem::offset_of;

use uenic_firmware_iface::image::tag;
use uenic_firmware_iface::*;
use zerocopy::FromZeros;

#[test]
fn the_major_version_is_still_1() {
    assert_eq!(VERSION_MAJOR, 1, "a driver must go on serving the firmware of earlier releases");
}

#[test]
fn every_constant_keeps_its_value() {
    macro_rules! frozen {
        ($($module:ident { $($name:ident = $value:literal),* $(,)? })*) => {
            $($(assert_eq!($module::$name, $value, stringify!($module::$name));)*)*
        };
    }
    frozen! {
        admin {
            DEPTH_LOG2 = 3, REPLIES_OFFSET = 640, HEARTBEAT_OFFSET = 1152, COUNTERS_OFFSET = 2048,
            REPORT_BYTES = 2048, FENCE_OFFSET = 1156, EVENTS_OFFSET = 4096, SCRATCH_OFFSET = 6144,
            BLOCK_BYTES = 16384, HEARTBEAT_PERIOD_NS = 100000000, VECTOR = 0, BODY_BYTES = 60,
            RETRY_FOREVER = 7,
        }
        event { DEPTH = 64, RING_BYTES = 2048 }
        image { IMAGE_MAGIC = 0x96F3B83D, PROGRAM_MAGIC = 0x57464555 }
        tag {
            PROTECTED_AREA = 0x6908, UNPROTECTED_AREA = 0x6907, KEY_HASH = 0x1, PUBLIC_KEY = 0x2,
            SHA256 = 0x10, ED25519 = 0x24, SECURITY_COUNTER = 0x50, BOARD = 0xA0, INTERFACE = 0xA1,
            NEXT_KEY = 0xA2,
        }
        jobs { DEFAULT_PARTITION = 0x7FFF }
        log { RECORDS = 128, RECORDS_OFFSET = 4096 }
        management {
            JOB = 0xFFFFFF, FIRST_CLIENT_INDEX = 256, MAX_PARTITION = 0x7FFF, OF_JOB = 0x8000,
            ANY = 0xFFFF, PERFORMANCE_CLASS = 4, GET = 1, PAGE_COUNTERS = 5, UNKNOWN_METHOD = 1,
        }
        queue {
            HOST_INDEX_OFFSET = 0, NOTICES_TAKEN_OFFSET = 4, SLEEPS_OFFSET = 64,
            REMOTE_WRITES_OFFSET = 68, REMOTE_READS_OFFSET = 72, ENTRIES_OFFSET = 128,
            MAX_DEPTH_LOG2 = 20, OPERAND_BYTES = 16,
        }
        restart { UNATTENDED_HOLD_NS = 1000000000, SUSPICION_MS = 60250 }
        retained {
            BYTES = 8192, BOOT_REPORT_OFFSET = 0, CRASH_OFFSET = 256, COUNTERS_OFFSET = 1024,
            LOG_OFFSET = 2048,
        }
    }
}

#[test]
fn every_structure_keeps_its_size_and_every_field_its_offset_and_size() {
    macro_rules! frozen {
        ($($name:ty [$bytes:literal] { $($field:ident $at:literal + $size:literal),* $(,)? })*) => {$(
            assert_eq!(size_of::<$name>(), $bytes, stringify!($name));
            $(
                let found = (offset_of!($name, $field), size_of_val(&<$name>::new_zeroed().$field));
                assert_eq!(found, ($at, $size), stringify!($name.$field));
            )*
        )*};
    }
    frozen! {
        admin::Request [64] { opcode 0+1, id 2+2, body 4+60 }
        admin::Reply [64] { body 0+60, id 60+2, status 62+1, phase 63+1 }
        admin::QueryDevice [0] {}
        admin::Configure [32] {
            seed 0+8, unreachable_after_ns 8+8, unresponsive_after_ns 16+8, payload_mtu 24+4,
            suspicion_ms 28+2, is_rebuild 30+2,
        }
        admin::ReadCounters [0] {}
        admin::Drain [0] {}
        admin::CreateCompletionQueue [26] {
            handle 0+4, address 4+8, vector 12+2, depth_log2 14+1, notices 16+4, job 20+4,
            process 24+2,
        }
        admin::DestroyCompletionQueue [4] { handle 0+4 }
        admin::CreateEndpoint [50] {
            handle 0+4, completion_queue 4+4, send_address 8+8, receive_address 16+8, job 24+4,
            key 28+4, pid 32+2, index 34+2, service 36+1, send_depth_log2 37+1,
            receive_depth_log2 38+1, not_ready_retries 39+1, eager_limit_bytes 40+4, flags 44+1,
            management 46+2, process 48+2,
        }
        admin::DestroyEndpoint [4] { handle 0+4 }
        admin::RegisterRegion [32] {
            handle 0+4, job 4+4, address 8+8, len_bytes 16+8, key 24+4, rights 28+1, process 30+2,
        }
        admin::DeregisterRegion [4] { handle 0+4 }
        admin::CreateAddressHandle [40] {
            handle 0+4, job 4+4, ip 8+16, key 24+4, port 28+2, pid 30+2, index 32+2,
            is_absolute 34+2, process 36+2, has_spoken 38+2,
        }
        admin::DestroyAddressHandle [4] { handle 0+4 }
        admin::QueryParameters [0] {}
        admin::SetParameters [36] { parameters 0+36 }
        admin::ReadTable [8] { from 0+4, table 4+1 }
        admin::StartTap [12] { address 0+8, slot_bytes 8+2, slots_log2 10+1, tap 11+1 }
        admin::PollTap [8] { consumed 0+4, tap 4+1 }
        admin::StopTap [4] { tap 0+1 }
        admin::ModifyEndpoint [8] { handle 0+4, state 4+1 }
        admin::QueryEndpoint [4] { handle 0+4 }
        admin::HoldBack [32] {
            handle 0+4, ip 4+16, port 20+2, pid 22+2, index 24+2, hold 26+2, token 28+4,
        }
        admin::QueryRegion [4] { handle 0+4 }
        admin::SetJob [12] { job 0+4, contexts 4+4, partition 8+2 }
        admin::DestroyJob [4] { job 0+4 }
        admin::DestroyProcess [6] { job 0+4, process 4+2 }
        admin::QueryJob [4] { job 0+4 }
        admin::StageRule [20] { ip 0+16, partition 16+2, admits 18+2 }
        admin::CommitRules [1] { commit 0+1 }
        admin::Quiesce [0] {}
        admin::Resume [0] {}
        admin::ResumeCompletionQueue [16] {
            handle 0+4, written 4+4, notices_given 8+4, notices_taken 12+4,
        }
        admin::ResumeEndpoint [24] {
            handle 0+4, send_index 4+4, receive_index 8+4, remote_writes 12+4, remote_reads 16+4,
            reservations 20+4,
        }
        admin::Limits [36] {
            services 0+4, endpoints 4+4, completion_queues 8+4, regions 12+4, address_handles 16+4,
            contexts 20+4, reservations 24+4, jobs 28+4, partition_rules 32+4,
        }
        event::Event [32] { ip 0+16, port 16+2, kind 18+1, endpoint 20+4, check 24+4, number 28+4 }
        image::ImageHeader [32] {
            magic 0+4, load_address 4+4, header_bytes 8+2, protected_bytes 10+2, program_bytes 12+4,
            flags 16+4, version 20+8,
        }
        image::StoredVersion [8] { major 0+1, minor 1+1, revision 2+2, build 4+4 }
        image::ProgramHeader [32] {
            jump 0+4, magic 4+4, interface 8+4, board 12+4, memory_bytes 16+4, version 20+4,
            format 24+4,
        }
        image::BootReport [256] {
            magic 0+4, slot 4+1, choice 5+1, signed 6+1, locked 7+1, version 8+8, sha256 16+32,
            security_counter 48+4, refusals 52+3, settings_ignored 55+1, former_sha256 56+32,
            former_slot 88+1,
        }
        inspect::Parameters [36] {
            window_bytes 0+4, initial_timeout_ns 4+4, min_timeout_ns 8+4, ack_delay_ns 12+4,
            ack_bytes 16+4, paths 20+4, data_dscp 24+2, control_dscp 26+2, base_round_trip_ns 28+4,
            trimmed_dscp 32+1, last_hop_trimmed_dscp 33+1, congestion_control 34+1,
            path_selection 35+1,
        }
        inspect::Page [8] { count 0+4, next 4+4 }
        inspect::InitiatorReport [88] {
            ip 0+16, port 16+2, id 18+2, remote_id 20+2, lane 22+1, phase 23+1, job 24+4,
            next_psn 28+4, finished_psn 32+4, window_psns 36+4, in_flight_bytes 40+4,
            peer_in_flight_bytes 44+4, window_bytes 48+4, round_trip_ns 52+4, variation_ns 56+4,
            least_round_trip_ns 60+4, reorder_window_ns 64+4, timeout_ns 68+4, heard_ago_ns 72+4,
            silent_rounds 76+2, lost_packets 78+2, path 80+2, paths 82+2,
        }
        inspect::TargetReport [48] {
            ip 0+16, port 16+2, id 18+2, remote_id 20+2, ordered 22+1, phase 23+1, job 24+4,
            cumulative_psn 28+4, highest_psn 32+4, heard_ago_ns 36+4, out_of_order 40+2,
            partial_messages 42+2, stored_responses 44+2, path 46+2,
        }
        inspect::NeighbourReport [28] {
            ip 0+16, port 16+2, mac 18+6, contexts 24+2, has_answered 26+1, is_routed 27+1,
        }
        inspect::TapProgress [16] { written 0+4, dropped 4+4, now_ns 8+8 }
        inspect::TraceRecord [64] {
            time_ns 0+8, ip 8+16, port 24+2, context 26+2, psn 28+4, step 32+1, code 33+1,
            path 34+2, former_path 36+2, silent_rounds 38+2, age_ns 40+4, round_trip_ns 44+4,
            reorder_window_ns 48+4, timeout_ns 52+4, in_flight_bytes 56+4, window_bytes 60+4,
        }
        inspect::FrameRecord [16] {
            time_ns 0+8, frame_bytes 8+2, kept_bytes 10+2, is_outbound 12+1,
        }
        jobs::JobReport [40] {
            violations_sent 0+8, violations_received 8+8, context_refusals 16+8, contexts 24+4,
            peak_contexts 28+4, target_contexts 32+4, messages 36+4,
        }
        queue::Descriptor [32] {
            request 0+4, region 4+4, offset_bytes 8+8, len_bytes 16+4, address_handle 20+4,
            operation 24+1, flags 25+1, atomic 26+1, data_type 27+1, generation 28+1,
        }
        queue::Extension [32] { key 0+8, offset 8+8, data 16+8, operation 24+1, message_bytes 28+4 }
        queue::CompletionTail [16] { request 0+4, len_bytes 4+4, message_bytes 8+4, control 12+4 }
        queue::Source [32] {
            ip 0+16, port 16+2, pid 18+2, index 20+2, is_absolute 22+2, key 24+4, token 28+4,
        }
        queue::Envelope [16] { match_bits 0+8, data 8+8 }
        queue::CompletionEntry [64] { envelope 0+16, source 16+32, tail 48+16 }
        restart::Progress [26] { ip 0+16, port 16+2, suspicion_ms 18+2, contexts 20+4, stage 24+1 }
        restart::EndpointReport [8] { state 0+1, send_index 4+4 }
        retained::Crash [512] {
            kind 0+4, cause 4+4, time_ns 8+8, pc 16+4, value 20+4, return_address 24+4,
            stack_pointer 28+4, sha256 32+32, callers 64+128, message 192+320,
        }
    }
}

#[test]
fn every_opcode_and_code_keeps_its_number() {
    macro_rules! frozen {
        ($($name:ty { $($variant:ident = $code:literal),* $(,)? })*) => {
            $($(assert_eq!(<$name>::from_code($code), Some(<$name>::$variant));)*)*
        };
    }
    frozen! {
        admin::AdminStatus {
            Ok = 0, NoResources = 1, BadOpcode = 2, Unsupported = 3, IllegalParameter = 5, Busy = 7,
            Keyed = 8,
        }
        admin::Opcode {
            QueryDevice = 1, Configure = 2, ReadCounters = 3, Drain = 4, CreateCompletionQueue = 5,
            DestroyCompletionQueue = 6, CreateEndpoint = 7, DestroyEndpoint = 8, RegisterRegion = 9,
            DeregisterRegion = 10, CreateAddressHandle = 11, DestroyAddressHandle = 12,
            QueryParameters = 13, SetParameters = 14, ReadTable = 15, StartTap = 16, PollTap = 17,
            StopTap = 18, ModifyEndpoint = 19, QueryEndpoint = 20, HoldBack = 21, QueryRegion = 22,
            SetJob = 23, DestroyJob = 24, DestroyProcess = 25, QueryJob = 26, StageRule = 27,
            CommitRules = 28, Quiesce = 29, Resume = 30, ResumeCompletionQueue = 31,
            ResumeEndpoint = 32,
        }
        admin::Hold { Nothing = 0, All = 1, AllBut = 2 }
        admin::Service { Rud = 1, Srd = 2, Raw = 3, Rod = 4, Rudi = 5, Uud = 6 }
        event::EventKind {
            PeerUnresponsive = 1, SendsDrained = 2, SendQueueBroken = 3, ReceiveQueueBroken = 4,
        }
        image::Slot { A = 1, B = 2, Recovery = 3 }
        image::BootReason { PowerOn = 0, Requested = 1, TrialExpired = 2, TrialStopped = 3 }
        image::Choice { Confirmed = 1, Trial = 2, Previous = 3, Recovery = 4 }
        image::Refusal {
            Blank = 1, NotAnImage = 2, Truncated = 3, Oversized = 4, Malformed = 5, Corrupt = 6,
            Unsupported = 7, NotAProgram = 8, WrongBoard = 9, TooLittleMemory = 10, Unsigned = 11,
            UnknownKey = 12, RetiredKey = 13, BadSignature = 14, Downgraded = 15,
            CounterTooHigh = 16, Replaced = 17, Unreadable = 18, NewerFormat = 19,
        }
        inspect::Table { Initiators = 1, Targets = 2, Neighbours = 3 }
        inspect::Lane {
            Short = 0, Bulk = 1, Srd = 2, Reads = 3, Ordered = 4, Idempotent = 5, Datagrams = 6,
            Return = 7,
        }
        inspect::Phase { Opening = 0, Open = 1, Quiescing = 2, Closing = 3, Retired = 4 }
        inspect::Tap { Trace = 0, Capture = 1 }
        inspect::Step {
            Sent = 1, Acked = 2, Nacked = 3, ResentOvertaken = 4, ResentProbe = 5,
            ResentTimeout = 6, ResentNack = 7,
        }
        jobs::Commit { Discard = 0, Enforce = 1, AdmitAll = 2 }
        log::Event {
            Booting = 1, ImageRefused = 2, Launched = 3, NoImage = 4, SettingsIgnored = 5,
            Started = 16, Crashed = 17, CommandRefused = 19, EndpointCreated = 20,
            EndpointDestroyed = 21, QueueBroken = 22, SendsFailed = 23, Ipv6SendsFailed = 40,
        }
        queue::Operation {
            Send = 1, Receive = 2, Extend = 3, Message = 4, Announce = 5, Restart = 6, Resume = 7,
            Write = 8, Read = 9, Atomic = 10, FetchAtomic = 11, Probe = 12, Reserve = 13,
            Unreserve = 14,
        }
        queue::Arrival {
            Plain = 0, Message = 1, Announcement = 2, Restart = 3, Write = 4, ReadSource = 5,
            Rendezvous = 6,
        }
        restart::Stage { Sending = 0, Receiving = 1, Waiting = 2, Done = 3 }
        retained::CrashKind { Panic = 1, Exception = 2, Interrupted = 3 }
        admin::EndpointState {
            Reset = 0, Init = 1, ReadyToReceive = 2, ReadyToSend = 3, SendsDrained = 4,
            SendsFailed = 5, Error = 6,
        }
        Status {
            Ok = 0, Flushed = 1, Internal = 2, UnsupportedOperation = 3, InvalidAddressHandle = 4,
            InvalidRegion = 5, BadLength = 6, RemoteAccess = 7, RemoteAbort = 8,
            RemoteEndpointGone = 9, RemoteNotReady = 10, RemoteBadLength = 11, RemoteBadStatus = 12,
            Unresponsive = 13, RemoteUnknownPeer = 14, Unreachable = 15, RemoteFeatureMismatch = 18,
            RemoteExhausted = 32, NoContext = 33, Deferred = 34, PathMtu = 35, RemoteBadKey = 36,
            RemoteBadRange = 37, RemoteForbidden = 38, RemoteBadAtomic = 39, RemoteUnaligned = 40,
            Partitioned = 41, Again = 42,
        }
    }
}

#[test]
fn every_flag_keeps_its_lowest_bit_and_its_width() {
    macro_rules! frozen {
        ($($name:path { $($field:ident $low:literal + $width:literal),* $(,)? })*) => {$($(
            let ones = u32::MAX >> (32 - $width);
            let read = |word: u32| u32::from($name(word as _).$field());
            let found = (read(ones << $low), read(!(ones << $low)));
            assert_eq!(found, (ones, 0), stringify!($name.$field));
        )*)*};
    }
    frozen! {
        admin::EndpointFlags {
            host_matches 0+1, is_absolute 1+1, has_unsolicited_writes 2+1, counts_remote 3+1,
            is_parked 4+1,
        }
        admin::Rights { read 0+1, write 1+1, atomic 2+1, idempotent 3+1, any_job 4+1 }
        management::Header { is_response 31+1, partition 16+15, code 8+8, attribute 0+8 }
        queue::DescriptorFlags {
            is_tagged 0+1, has_data 1+1, is_ordered 2+1, is_unhurried 3+1, may_overtake 4+1,
        }
        queue::CompletionControl {
            status 0+8, arrival 8+4, is_notice 12+1, is_tagged 13+1, has_data 14+1, is_ordered 15+1,
            phase 31+1,
        }
    }
}

#[test]
fn handles_and_doorbells_keep_their_bits() {
    let handle: [u8; 4] = zerocopy::transmute!(Handle::new(0x0201, 0x0403));
    assert_eq!(handle, [1, 2, 3, 4]);
    let doorbells = [Doorbell::Admin, Doorbell::Send(5), Doorbell::Receive(5), Doorbell::Arm(5)];
    assert_eq!(doorbells.map(Doorbell::number), [0, 21, 22, 23]);
}

#[test]
fn the_counters_keep_their_order() {
    let frozen = "
        tx_bytes tx_pkts rx_bytes rx_pkts rx_drops qkey_viol send_bytes send_wrs recv_bytes
        recv_wrs read_wrs read_bytes read_wr_err read_resp_bytes write_wrs write_bytes
        write_wr_err write_recv_bytes retrans_bytes retrans_pkts retrans_timeout_events
        unresponsive_remote_events impaired_remote_conn_events retrans_fast retrans_probe
        retrans_nack retrans_spurious tx_data_pkts tx_acks tx_nacks tx_control rx_acks rx_nacks
        rx_duplicate rx_out_of_order rx_malformed rx_bad_crc rx_foreign rx_stale rx_raw_no_buffer
        rx_not_ready rx_refused rnr_retries send_errors contexts_opened contexts_closed
        queue_errors atomic_wrs atomic_recv_wrs rx_trimmed rx_ecn_echoes tx_partition_viol
        rx_partition_viol rx_no_key rx_altered rx_replayed rx_wrong_domain";
    let frozen: Vec<_> = frozen.split_whitespace().collect();
    let names: Vec<_> = Counters::default().iter().map(|(name, _)| name).collect();
    assert_eq!(names[..frozen.len()], frozen);
}
