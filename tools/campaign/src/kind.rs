//! All that a seed can hold, by the names under which it is counted and left out.

use std::fmt;

use clap::ValueEnum;

/// A service, a step of the application's, or a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    /// Direct endpoints on RUD
    Rud,
    /// Direct endpoints on ROD
    Rod,
    /// Endpoints on SRD
    Srd,
    /// Direct endpoints on RUDI
    Rudi,
    /// Endpoints on UUD
    Uud,
    /// Matching endpoints on RUD, with tags and long messages
    Tagged,
    /// The same on ROD
    TaggedRod,
    /// Hosts that run the transport themselves
    OffloadOff,
    /// Cards whose DMA takes up to 20 µs
    SlowDma,
    /// PSNs, ids and ring indices that start just below their wraps
    NearWraps,
    /// A job with keys, whose packets are encrypted
    Keys,

    /// Posts sends
    Send,
    /// Posts receives
    Receive,
    /// Posts a write, with or without data
    Write,
    /// Posts a read
    Read,
    /// Posts an atomic
    Atomic,
    /// Posts a probe
    Probe,
    /// Posts a write or a read that the peer must refuse
    Refusal,
    /// Cancels a receive
    Cancel,
    /// Claims an unexpected message, and receives or discards it
    Claim,
    /// Polls or waits for some microseconds
    Poll,
    /// Lets up to some seconds pass
    Idle,
    /// Drops an endpoint, and makes another in its place
    NewEndpoint,
    /// The same for an address handle
    NewHandle,
    /// The same for a window
    NewWindow,
    /// Flushes and restarts an endpoint
    Flush,
    /// Drains an endpoint, or resumes it
    Drain,
    /// Ends the faults of one host
    Repair,

    /// Steady loss, copying, corruption and reordering
    Loss,
    /// Most packets are lost for a while
    LossBurst,
    /// Copies of packets arrive up to 240 ms late
    LateDuplicates,
    /// The network splits, in one direction or both
    Split,
    /// A process ends, in good order or unheard, and starts again
    PeerRestart,
    /// The firmware panics
    Crash,
    /// It spins until the watchdog stops it
    Hang,
    /// It falls silent
    Stall,
    /// It crashes at every start, but for the recovery image
    CrashLoop,
    /// It is updated, and confirmed or rolled back
    Update,
    /// Someone else resets the card
    Reset,
    /// The card is pulled out
    Removal,
    /// Interrupts are lost
    LostInterrupts,
    /// The IOMMU refuses an access
    IommuFault,
    /// The tables of regions and address handles are full
    FullTables,
    /// Cards have so few contexts and records that they run out
    FewContexts,
}

impl Kind {
    pub(crate) fn faults() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied().filter(|&kind| kind >= Self::Loss)
    }

    /// Whether it holds for a whole seed, and is not one of its steps.
    pub(crate) fn is_setting(self) -> bool {
        self < Self::Send || matches!(self, Self::Loss | Self::FewContexts)
    }

    /// Whether it is a fault that gives no operation a reason to fail, while it is brief.
    pub(crate) fn is_gentle(self) -> bool {
        use Kind::*;
        matches!(self, Loss | LossBurst | LateDuplicates | Update | LostInterrupts | FewContexts)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}
