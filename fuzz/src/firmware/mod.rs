//! Descriptors and admin commands into the firmware, with the tables of the smallest card.
//!
//! After a byte of options, the input is a row of steps. The firmware is its own peer, so what it
//! accepts is also carried out. It must answer each command, touch only memory that it has been
//! granted, complete each request once, and let go of everything in the end.

mod bench;
mod memory;
mod seeds;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{self, AdminStatus, EndpointState, Opcode};
use zerocopy::FromZeros;

use self::bench::Bench;
pub use self::seeds::seeds;
use crate::input::Input;

const COMMAND: u8 = 0;
const POST: u8 = 1;
const RUN: u8 = 2;
const DISTURB: u8 = 3;
const RING: u8 = 4;
/// Writes over a word of a queue's control area.
const SCRIBBLE: u8 = 5;
const MOST_STEPS: usize = 96;
const PAUSES_NS: [u64; 5] = [50_000, 0, 1_000_000, 300_000_000, 61_000_000_000];
/// Only the firmware's timers tell how long these take to work.
const SETTINGS: [Opcode; 2] = [Opcode::Configure, Opcode::SetParameters];

/// Returns whether a request succeeded.
pub fn run(bytes: &[u8]) -> bool {
    let (mut input, mut bench, mut has_own_timers) = (Input(bytes), Bench::new(), false);
    let [is_bare, is_tenant, ..] = input.flags();
    if !is_bare {
        seeds::furnish(&mut bench, is_tenant);
    }
    for _ in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        match input.below(6) as u8 {
            COMMAND => {
                let code = input.byte();
                has_own_timers |= SETTINGS.iter().any(|&opcode| opcode as u8 == code);
                bench.request(code, Input(input.piece()).array());
            }
            POST => {
                let (ring, [is_at_once, ..]) = (input.below(16), input.flags());
                bench.post(ring, zerocopy::transmute!(input.array::<32>()), is_at_once);
            }
            RUN => bench.run_for(input.pick(&PAUSES_NS)),
            DISTURB => {
                let memory = &mut bench.memory;
                [memory.is_wire_busy, memory.is_dma_stalled, ..] = input.flags();
                memory.losses = input.half();
            }
            RING => bench.memory.doorbells.push_back(input.half() % 1024),
            _ => {
                let (nth, at, word) = (input.below(24), 4 * input.below(2) as u64, input.word());
                if let Some(grant) = bench.memory.grants.get(nth).cloned() {
                    bench.memory.is_orderly &= grant.opcode != Opcode::CreateEndpoint;
                    bench.memory.write(grant.range.start.saturating_add(at), &word.to_le_bytes());
                }
            }
        }
    }
    bench.memory.is_wire_busy = false;
    // After a quiesce that is done, no queue is read again.
    if bench.command(admin::Resume {}) == AdminStatus::Ok {
        flush(&mut bench);
    }
    dismantle(&mut bench, has_own_timers);
    bench.memory.successes > 0
}

fn made_by(bench: &Bench, opcode: Opcode) -> Vec<Handle> {
    let grants = bench.memory.grants.iter().filter(|grant| grant.opcode == opcode);
    let mut handles: Vec<_> = grants.map(|grant| grant.handle).collect();
    handles.dedup();
    handles
}

fn flush(bench: &mut Bench) {
    let is_waiting = |bench: &Bench, handle| {
        let rings = bench.rings.iter().filter(|ring| ring.endpoint == handle);
        let mut posted = rings.flat_map(|ring| &ring.posted);
        posted.any(|(request, _)| bench.memory.outstanding.contains(request))
    };
    for handle in made_by(bench, Opcode::CreateEndpoint) {
        if bench.memory.is_orderly && is_waiting(bench, handle) {
            let state = EndpointState::Reset as u8;
            let reset = admin::ModifyEndpoint { handle, state, ..FromZeros::new_zeroed() };
            // The raw endpoint has no states.
            let is_reset = bench.command(reset) == AdminStatus::Ok;
            // A tenant's queues rest after each bad descriptor.
            for _ in 0..20 {
                if is_reset && is_waiting(bench, handle) {
                    bench.run_for(PAUSES_NS[2]);
                }
            }
            assert!(!is_reset || !is_waiting(bench, handle), "a reset endpoint keeps a request");
        }
    }
}

fn dismantle(bench: &mut Bench, has_own_timers: bool) {
    for handle in made_by(bench, Opcode::CreateEndpoint) {
        assert_eq!(bench.command(admin::DestroyEndpoint { handle }), AdminStatus::Ok);
    }
    for handle in made_by(bench, Opcode::RegisterRegion) {
        assert_eq!(bench.command(admin::DeregisterRegion { handle }), AdminStatus::Ok);
    }
    for handle in made_by(bench, Opcode::CreateCompletionQueue) {
        assert_eq!(bench.command(admin::DestroyCompletionQueue { handle }), AdminStatus::Ok);
    }
    // What is still under way must now do without memory.
    let mut pause_ns = PAUSES_NS[0];
    for _ in 0..if has_own_timers { 8 } else { 100 } {
        if bench.command(admin::Drain {}) == AdminStatus::Ok {
            return;
        }
        bench.run_for(pause_ns);
        pause_ns = PAUSES_NS[4].min(4 * pause_ns);
    }
    assert!(has_own_timers, "a context stays open");
}
