//! The algorithms by themselves. How they fare in a fabric is tested with the simulator.

use oorandom::Rand32;

use super::*;
use crate::Settings;

const BASE_NS: u32 = 9_352;
const PACKET: u32 = 4096 + PACKET_COST_BYTES;
pub(crate) const CONFIG: Config = Config {
    algorithm: Algorithm::Nscc,
    path_selection: PathSelection::Mixed,
    link_mbps: 100_000,
    base_round_trip_ns: 0,
    nominal_round_trip_ns: 8_000,
};

/// A sender that keeps its window full.
struct Flow {
    nscc: Nscc,
    scale: Scale,
    window: u32,
    now: u32,
}

impl Flow {
    fn new() -> Self {
        let scale = Link::new(&CONFIG, &Settings::default()).scale(BASE_NS);
        // The clock's low bits wrap during each test.
        let now = u32::MAX - 20_000;
        Self { nscc: Nscc::new(now), scale, window: scale.max_window_bytes, now }
    }

    fn take(&mut self, acked: Acked) {
        self.window = self.nscc.on_ack(self.now, self.window, &acked, &self.scale);
    }

    fn round_trips(&mut self, count: u32, delay_ns: u32, is_marked: bool) {
        for _ in 0..count {
            let packets = self.window.div_ceil(PACKET);
            for _ in 0..packets {
                self.now = self.now.wrapping_add((BASE_NS + delay_ns) / packets);
                let (in_flight_bytes, round_trip_ns) =
                    (self.window.saturating_sub(PACKET), Some(BASE_NS + delay_ns));
                self.take(Acked {
                    bytes: PACKET,
                    in_flight_bytes,
                    is_marked,
                    round_trip_ns,
                    ..Acked::default()
                });
            }
        }
    }

    fn lose(&mut self, delay_ns: u32) {
        let missed = Missed { bytes: PACKET, in_flight_bytes: self.window };
        self.window =
            self.nscc.on_loss(self.now, self.window, missed, BASE_NS + delay_ns, &self.scale);
    }
}

#[test]
fn the_scale_at_100_gbps_is_the_specifications() {
    let scale = Flow::new().scale;
    // 175,342 bytes on the wire are 41.5 packets.
    assert_eq!((scale.max_window_bytes / PACKET, scale.target_ns / 100), (41, 70));
}

#[test]
fn marks_and_delay_shrink_the_window_below_a_packet_and_an_empty_queue_restores_it() {
    let mut flow = Flow::new();
    flow.round_trips(20, 12_000, true);
    assert!(flow.window < PACKET / 2, "{}", flow.window);
    assert!(flow.nscc.pause_ns(flow.window, PACKET, &flow.scale) > BASE_NS);
    flow.round_trips(20, 0, false);
    assert!(flow.window >= flow.scale.max_window_bytes, "{}", flow.window);
}

#[test]
fn neither_marks_without_delay_nor_delay_without_marks_shrink_the_window() {
    for (delay_ns, is_marked) in [(1_000, true), (5_000_000, false)] {
        let mut flow = Flow::new();
        flow.round_trips(30, delay_ns, is_marked);
        assert!(flow.window >= flow.scale.max_window_bytes, "{delay_ns}: {}", flow.window);
    }
}

#[test]
fn a_loss_counts_only_beside_a_mark_or_a_standing_queue() {
    for (delay_ns, is_marked, shrinks) in
        [(0, false, false), (0, true, true), (30_000, false, true)]
    {
        let mut flow = Flow::new();
        flow.round_trips(6, delay_ns, is_marked);
        let before = flow.window;
        (0..10).for_each(|_| flow.lose(delay_ns));
        assert_eq!(flow.window < before, shrinks, "{delay_ns} {is_marked}");
    }
}

#[test]
fn a_loss_behind_a_deep_queue_halves_the_window_until_that_has_drained() {
    let mut flow = Flow::new();
    let (before, deep_ns) = (flow.scale.max_window_bytes, 2 * flow.scale.deep_ns);
    flow.window = before;
    flow.lose(deep_ns);
    flow.round_trips(4, deep_ns, false);
    assert_eq!(flow.window, before - before / 2);
    flow.round_trips(1, 0, false);
    assert!(flow.window > before - before / 2);
}

#[test]
fn silence_is_no_standing_queue() {
    let mut flow = Flow::new();
    flow.window = flow.scale.limit_bytes;
    flow.now = flow.now.wrapping_add(50_000_000);
    flow.lose(30_000);
    assert_eq!(flow.window, flow.scale.limit_bytes);
}

#[test]
fn a_penalty_of_64_halves_the_window_in_a_round_trip_and_can_be_taken_back() {
    let mut flow = Flow::new();
    flow.window = 40 * PACKET;
    let acked = Acked { bytes: PACKET, in_flight_bytes: 39 * PACKET, ..Acked::default() };
    (0..40).for_each(|_| flow.take(Acked { penalty: 64, ..acked }));
    assert_eq!(flow.window, 20 * PACKET);
    flow.take(Acked { restores: true, ..acked });
    assert_eq!(flow.window / PACKET, 40);
}

#[test]
fn no_settings_and_no_news_overflow_or_empty_the_window() {
    let mut random = Rand32::new(7);
    let mut up_to = |most: u32| (random.rand_u32() >> random.rand_range(0..32)).min(most);
    for _ in 0..2_000 {
        let config =
            Config { link_mbps: up_to(u32::MAX), base_round_trip_ns: up_to(u32::MAX), ..CONFIG };
        let (payload_mtu, window_bytes) = (1024 << up_to(3), 1 + up_to((1 << 30) - 1));
        let link =
            Link::new(&config, &Settings { payload_mtu, window_bytes, ..Settings::default() });
        let (mut nscc, mut window, mut now) = (Nscc::new(0), link.first_window(), 0u32);
        for step in 0..100 {
            let scale = link.scale(up_to(500_000_000));
            let (bytes, in_flight_bytes, round_trip_ns) =
                (up_to(1 << 30), up_to(1 << 30), up_to(500_000_000));
            let (missed, is_marked) = (Missed { bytes, in_flight_bytes }, bytes % 2 == 0);
            let penalty = if step % 7 == 0 { up_to(127) as u8 } else { 0 };
            let acked = Acked {
                bytes,
                in_flight_bytes,
                is_marked,
                round_trip_ns: Some(round_trip_ns),
                penalty,
                restores: true,
            };
            now = now.wrapping_add(up_to(u32::MAX));
            window = match step % 4 {
                0 => nscc.on_trim(now, window, missed, &scale),
                1 => nscc.on_loss(now, window, missed, round_trip_ns, &scale),
                _ => nscc.on_ack(now, window, &acked, &scale),
            };
            nscc.pause_ns(window, bytes, &scale);
            assert!((1..=window_bytes.max(PACKET)).contains(&window), "{window} with {config:?}");
        }
    }
}

fn choices<const N: usize>(memory: &mut PathMemory, selection: PathSelection) -> [u16; N] {
    core::array::from_fn(|_| memory.choose(selection, 256) % 256)
}

#[test]
fn the_bitmap_rests_a_path_by_how_bad_it_was_and_then_tries_it_again() {
    for verdict in [Verdict::Marked, Verdict::Trimmed, Verdict::Lost] {
        let mut memory = PathMemory::new(10);
        memory.blame(250, verdict, 256);
        let chosen: [_; 1100] = choices(&mut memory, PathSelection::Bitmap);
        let rested_rounds = chosen.iter().position(|&entropy| entropy == 250).unwrap() / 63;
        assert_eq!(rested_rounds, verdict as usize);
    }
}

#[test]
fn reps_and_mixed_reuse_what_arrived_unmarked_and_only_mixed_then_skips_the_rest() {
    for (selection, last) in [(PathSelection::Reps, 11), (PathSelection::Mixed, 12)] {
        let mut memory = PathMemory::new(10);
        memory.blame(11, Verdict::Marked, 256);
        memory.suspect(Some(11));
        [200, 11, 3].into_iter().for_each(|entropy| memory.praise(entropy));
        assert_eq!(choices(&mut memory, selection), [200, 3, last]);
    }
}

#[test]
fn oblivious_takes_every_path_once_a_round_whatever_is_known() {
    let mut memory = PathMemory::new(10);
    memory.blame(11, Verdict::Lost, 256);
    memory.praise(3);
    let mut chosen: [_; 256] = choices(&mut memory, PathSelection::Oblivious);
    chosen.sort_unstable();
    assert!(chosen.into_iter().eq(0..256));
}
