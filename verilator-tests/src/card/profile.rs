//! Where the core's cycles go.

use crate::{Design, Port};

/// What held up an instruction. If several things did, the last here takes the blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Nothing: the one cycle that every instruction takes.
    Instruction,
    /// It waited for an operand, a multiplication or a division.
    Interlock,
    /// It followed a jump or a taken branch.
    Jump,
    /// It read a peripheral.
    Peripheral,
    /// It missed the data cache.
    DataMiss,
    /// A queue of the datapath's was full.
    FullQueue,
}

impl Cause {
    /// Each, with its name.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Instruction, "instructions"),
        (Self::Interlock, "interlocks"),
        (Self::Jump, "jumps"),
        (Self::Peripheral, "peripheral reads"),
        (Self::DataMiss, "data cache misses"),
        (Self::FullQueue, "full queues"),
    ];
}

/// The cycles in which the core was awake.
#[derive(Clone, Debug, Default)]
pub struct Profile([u64; Cause::ALL.len()]);

impl Profile {
    /// Those that went to one cause.
    pub fn cycles(&self, cause: Cause) -> u64 {
        self.0[cause as usize]
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

pub(super) struct Profiler {
    pub(super) profile: Profile,
    /// Since the last instruction ended.
    waited_cycles: u64,
    cause: Cause,
    next_pc: u64,
    probes: [Port; 7],
}

impl Profiler {
    pub(super) fn new(design: &Design) -> Self {
        let probes = [
            "asleep",
            "stalled",
            "core.valid",
            "core.word",
            "core.write",
            "core.cpu.lastStageIsFiring",
            "core.cpu.lastStagePc",
        ];
        Self {
            profile: Profile::default(),
            waited_cycles: 0,
            cause: Cause::Interlock,
            next_pc: 0,
            probes: probes.map(|name| design.port(&format!("uenic_card.{name}"))),
        }
    }

    pub(super) fn sample(&mut self, design: &Design) {
        let [asleep, stalled, accesses, word, writes, retires, pc] = self.probes;
        if design.is_high(retires) {
            if design.get(pc) != self.next_pc {
                self.cause = self.cause.max(Cause::Jump);
            }
            self.profile.0[Cause::Instruction as usize] += 1;
            self.profile.0[self.cause as usize] += self.waited_cycles;
            (self.waited_cycles, self.cause) = (0, Cause::Interlock);
            self.next_pc = design.get(pc) + 4;
        } else if !design.is_high(asleep) {
            let is_uncached = design.get(word) >> 29 == 1;
            let seen = match design.is_high(accesses) {
                true if is_uncached && design.is_high(stalled) => Cause::FullQueue,
                true if !is_uncached && !design.is_high(writes) => Cause::DataMiss,
                true if is_uncached && !design.is_high(writes) => Cause::Peripheral,
                _ => Cause::Interlock,
            };
            (self.waited_cycles, self.cause) = (self.waited_cycles + 1, self.cause.max(seen));
        }
    }
}
