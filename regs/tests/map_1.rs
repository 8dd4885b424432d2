//! Register map 1, as it was released. Bitstreams, boot ROMs, images and the settings in cards' flash
//! hold these numbers.
//!
//! No number here is ever changed or regenerated. A release that adds a register adds a line.

use uenic_regs::*;

/// Each register's place, and each field's lowest bit and width.
macro_rules! registers {
    ($($block:ident::$name:ident, $place:ident = $at:literal {
        $($field:ident $low:literal + $width:literal),* $(,)?
    })*) => {$(
        assert_eq!($block::$place, $at, stringify!($block::$name));
        $(
            let field = $block::$name::$field;
            let frozen = ($low, u32::MAX >> (32 - $width));
            assert_eq!((field.shift, field.mask), frozen, stringify!($block::$name::$field));
        )*
    )*};
}

#[test]
fn the_map_still_calls_itself_version_1() {
    let major = identity::VERSION::MAJOR.read(identity::VERSION_RESET);
    assert_eq!((identity::MAGIC_RESET, major), (0x5545_4E43, 1));
}

#[test]
fn the_keys_keep_their_values() {
    let found = [keys::REBOOT, keys::CONFIRM, keys::FLASH, keys::OTP, keys::WATCHDOG];
    assert_eq!(found, [0xB007, 0xC0F1, 0xF1, 0xF05E, 0x5AF]);
}

#[test]
fn all_that_the_host_sees_keeps_its_place() {
    assert_eq!((flash_page::OFFSET, flash_page::BYTES), (0x0800, 256));
    assert_eq!((otp_words::OFFSET, otp_words::BYTES), (0x0900, 256));
    assert_eq!((tss_keys::OFFSET, tss_keys::BYTES), (0x0A00, 64));
    assert_eq!((tss_jobs::OFFSET, tss_jobs::BYTES), (0x0C00, 1024));
    assert_eq!((retained::OFFSET, retained::BYTES), (0x4000, 8192));
    registers! {
        identity::MAGIC, MAGIC_OFFSET = 0x0000 { VALUE 0+32 }
        identity::VERSION, VERSION_OFFSET = 0x0004 { MINOR 0+16, MAJOR 16+16 }
        identity::BOARD, BOARD_OFFSET = 0x0008 { ID 0+32 }
        identity::CAPABILITIES, CAPABILITIES_OFFSET = 0x000C {
            VECTORS 0+8, CRC 8+1, VLAN 9+1, MIRROR 10+1, IPV6 11+1,
        }
        identity::SCRATCH, SCRATCH_OFFSET = 0x0010 { VALUE 0+32 }
        identity::MEMORY, MEMORY_OFFSET = 0x0014 { BYTES 0+32 }
        identity::BUILD, BUILD_OFFSET = 0x0018 { HASH 0+32 }
        control::RESET, RESET_OFFSET = 0x0040 { REQUEST 0+1 }
        control::STATUS, STATUS_OFFSET = 0x0044 {
            RESETTING 0+1, READY 1+1, DMA_FAULT 2+1, LINK_UP 3+1, BOOTING 4+1, STOPPED 5+1,
        }
        control::INTERFACE, INTERFACE_OFFSET = 0x0048 { MINOR 0+16, MAJOR 16+16 }
        control::STOP, STOP_OFFSET = 0x004C { CAUSE 0+3, COUNT 16+16 }
        control::FAULT_ADDRESS_LOW, FAULT_ADDRESS_LOW_OFFSET = 0x0050 { VALUE 0+32 }
        control::FAULT_ADDRESS_HIGH, FAULT_ADDRESS_HIGH_OFFSET = 0x0054 { VALUE 0+32 }
        admin::ADDRESS_LOW, ADDRESS_LOW_OFFSET = 0x0080 { VALUE 0+32 }
        admin::ADDRESS_HIGH, ADDRESS_HIGH_OFFSET = 0x0084 { VALUE 0+32 }
        port::MAC_LOW, MAC_LOW_OFFSET = 0x00C0 { VALUE 0+32 }
        port::MAC_HIGH, MAC_HIGH_OFFSET = 0x00C4 { VALUE 0+16 }
        port::IPV4, IPV4_OFFSET = 0x00C8 { VALUE 0+32 }
        port::LINK, LINK_OFFSET = 0x00CC { MTU 0+16, PREFIX_LEN 16+6 }
        port::SPEED, SPEED_OFFSET = 0x00D0 { MBPS 0+32 }
        port::OVERRUNS, OVERRUNS_OFFSET = 0x00D4 { FRAMES 0+32 }
        port::GATEWAY, GATEWAY_OFFSET = 0x00D8 { VALUE 0+32 }
        port::VLAN, VLAN_OFFSET = 0x00DC { ID 0+12 }
        port::DISCARDS, DISCARDS_OFFSET = 0x00E0 { FRAMES 0+32 }
        param::WINDOW, WINDOW_OFFSET = 0x0100 { BYTES 0+32 }
        param::INITIAL_TIMEOUT, INITIAL_TIMEOUT_OFFSET = 0x0104 { NS 0+32 }
        param::MIN_TIMEOUT, MIN_TIMEOUT_OFFSET = 0x0108 { NS 0+32 }
        param::ACK_DELAY, ACK_DELAY_OFFSET = 0x010C { NS 0+32 }
        param::ACK_BYTES, ACK_BYTES_OFFSET = 0x0110 { BYTES 0+32 }
        param::PATHS, PATHS_OFFSET = 0x0114 { COUNT 0+16 }
        param::DSCP, DSCP_OFFSET = 0x0118 {
            DATA 0+6, CONTROL 8+6, TRIMMED 16+6, TRIMMED_LAST_HOP 24+6,
        }
        param::TRIAL_DEADLINE, TRIAL_DEADLINE_OFFSET = 0x011C { MS 0+32 }
        param::CONGESTION, CONGESTION_OFFSET = 0x0120 { ALGORITHM 0+2, PATH_SELECTION 4+2 }
        param::BASE_ROUND_TRIP, BASE_ROUND_TRIP_OFFSET = 0x0124 { NS 0+32 }
        ipv6::ADDRESS_0, ADDRESS_0_OFFSET = 0x0150 { VALUE 0+32 }
        ipv6::ADDRESS_1, ADDRESS_1_OFFSET = 0x0154 { VALUE 0+32 }
        ipv6::ADDRESS_2, ADDRESS_2_OFFSET = 0x0158 { VALUE 0+32 }
        ipv6::ADDRESS_3, ADDRESS_3_OFFSET = 0x015C { VALUE 0+32 }
        ipv6::GATEWAY_0, GATEWAY_0_OFFSET = 0x0160 { VALUE 0+32 }
        ipv6::GATEWAY_1, GATEWAY_1_OFFSET = 0x0164 { VALUE 0+32 }
        ipv6::GATEWAY_2, GATEWAY_2_OFFSET = 0x0168 { VALUE 0+32 }
        ipv6::GATEWAY_3, GATEWAY_3_OFFSET = 0x016C { VALUE 0+32 }
        ipv6::PREFIX, PREFIX_OFFSET = 0x0170 { LEN 0+8 }
        boot::REBOOT, REBOOT_OFFSET = 0x0180 { SLOT 0+2, KEY 16+16 }
        boot::CAUSE, CAUSE_OFFSET = 0x0184 { REASON 0+2, SLOT 4+2, COUNT 16+16 }
        boot::STATE, STATE_OFFSET = 0x0188 { SLOT 0+2, ON_TRIAL 2+1 }
        boot::TRIAL_LEFT, TRIAL_LEFT_OFFSET = 0x018C { MS 0+32 }
        boot::CONFIRM, CONFIRM_OFFSET = 0x0190 { KEY 16+16 }
        flash::COMMAND, COMMAND_OFFSET = 0x01C0 { OPERATION 0+2, PAGE 8+16, KEY 24+8 }
        flash::STATUS, STATUS_OFFSET = 0x01C4 { BUSY 0+1, REFUSED 1+1 }
        flash::SIZE, SIZE_OFFSET = 0x01C8 { BYTES 0+32 }
        otp::VALUE, VALUE_OFFSET = 0x0200 { BITS 0+32 }
        otp::PROGRAM, PROGRAM_OFFSET = 0x0204 { WORD 0+6, KEY 16+16 }
        tss::DOMAINS, DOMAINS_OFFSET = 0x0240 { COUNT 0+8 }
        tss::STATUS, STATUS_OFFSET = 0x0244 { HAS_COUNTS 0+1, FULL 1+1 }
        tss::LEASE_LOW, LEASE_LOW_OFFSET = 0x0248 { VALUE 0+32 }
        tss::LEASE_HIGH, LEASE_HIGH_OFFSET = 0x024C { VALUE 0+32 }
        tss::COMMAND, COMMAND_OFFSET = 0x0250 {
            JOB 0+24, HAS_KEY_0 24+1, HAS_KEY_1 25+1, SENDS 26+1,
        }
        doorbell::RING, RING_OFFSET = 0x1000 { NUMBER 0+10 }
    }
}

#[test]
fn all_that_the_core_sees_keeps_its_place() {
    use uenic_regs::local::{bar, datapath, fetched, head, launch, ram, retained, rom, system};

    assert_eq!((rom::ADDRESS, rom::BYTES), (0x00000000, 65536));
    assert_eq!((ram::ADDRESS, ram::BYTES), (0x10000000, 1048576));
    assert_eq!((bar::ADDRESS, bar::BYTES), (0x80000000, 32768));
    assert_eq!((retained::ADDRESS, retained::BYTES), (0x80010000, 8192));
    assert_eq!((head::ADDRESS, head::BYTES), (0xFFFFF800, 256));
    assert_eq!((fetched::ADDRESS, fetched::BYTES), (0xFFFFFC00, 1024));
    registers! {
        launch::TRIAL, TRIAL_ADDRESS = 0xFFFFF900 { MS 0+32 }
        launch::STAGED_VALUE, STAGED_VALUE_ADDRESS = 0xFFFFF904 { BITS 0+32 }
        launch::STAGED_WORD, STAGED_WORD_ADDRESS = 0xFFFFF908 { WORD 0+6 }
        launch::LAUNCH, LAUNCH_ADDRESS = 0xFFFFF90C { SLOT 0+2, CODE_PAGES 8+13 }
        system::EVENTS, EVENTS_ADDRESS = 0xFFFFF940 {
            FRAME 0+1, FETCHED 1+1, DOORBELL 2+1, ROOM 3+1, ALARM 4+1,
        }
        system::SLEEP, SLEEP_ADDRESS = 0xFFFFF944 { EVENTS 0+4 }
        system::TIME_LOW, TIME_LOW_ADDRESS = 0xFFFFF948 { NS 0+32 }
        system::TIME_HIGH, TIME_HIGH_ADDRESS = 0xFFFFF94C { NS 0+32 }
        system::ALARM, ALARM_ADDRESS = 0xFFFFF950 { NS 0+32 }
        system::WATCHDOG, WATCHDOG_ADDRESS = 0xFFFFF954 { KEY 0+11 }
        system::READY, READY_ADDRESS = 0xFFFFF958 { INTERFACE 0+32 }
        system::STOP, STOP_ADDRESS = 0xFFFFF95C { REQUEST 0+1 }
        datapath::ADDRESS_LOW, ADDRESS_LOW_ADDRESS = 0xFFFFF980 { VALUE 0+32 }
        datapath::ADDRESS_HIGH, ADDRESS_HIGH_ADDRESS = 0xFFFFF984 { VALUE 0+32 }
        datapath::HEAD, HEAD_ADDRESS = 0xFFFFF988 { WORD 0+32 }
        datapath::TRANSMIT, TRANSMIT_ADDRESS = 0xFFFFF98C {
            BYTES 0+14, SEAL 16+1, LOOP_BACK 17+1, FENCED 18+1, TRIM 20+2, DOMAIN 24+8,
        }
        datapath::DATA, DATA_ADDRESS = 0xFFFFF990 { WORD 0+32 }
        datapath::PUBLISH, PUBLISH_ADDRESS = 0xFFFFF994 { WORD 0+32 }
        datapath::INTERRUPT, INTERRUPT_ADDRESS = 0xFFFFF998 { VECTOR 0+16 }
        datapath::FETCH, FETCH_ADDRESS = 0xFFFFF99C { BYTES 0+11 }
        datapath::FETCH_TAKEN, FETCH_TAKEN_ADDRESS = 0xFFFFF9A0 { ANY 0+1 }
        datapath::FRAME, FRAME_ADDRESS = 0xFFFFF9A4 {
            BYTES 0+14, SEALED 16+1, MIRRORED 17+1, IPV6 18+1, REFUSAL 19+3, DOMAIN 24+8,
        }
        datapath::PLACE, PLACE_ADDRESS = 0xFFFFF9A8 { BYTES 0+14, OFFSET 16+14 }
        datapath::RELEASE, RELEASE_ADDRESS = 0xFFFFF9AC { ANY 0+1 }
        datapath::DOORBELL, DOORBELL_ADDRESS = 0xFFFFF9B0 { NUMBER 0+10, PENDING 31+1 }
        datapath::DOORBELL_TAKEN, DOORBELL_TAKEN_ADDRESS = 0xFFFFF9B4 { ANY 0+1 }
        datapath::MIRROR, MIRROR_ADDRESS = 0xFFFFF9B8 { ENABLE 0+1 }
        datapath::DATA_TRIM, DATA_TRIM_ADDRESS = 0xFFFFF9BC { BYTES 0+2 }
    }
}
