//! Our own use of spare fields, with which contexts outlive, or make way for, a new firmware.

/// Two clocks may differ in rate by one part in this many.
const CLOCK_ERROR: u32 = 1024;
const AGE_UNIT_NS_LOG2: u32 = 10;
const MOST_AGE_UNITS: u32 = (1 << 24) - 1;

/// The payload of a NACK from a target that has lost its contexts: for how long it has forgotten
/// nothing, above a byte that tells this start of it from the next. Zero says nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recollection(pub u32);

fn units(age_ns: u64) -> u32 {
    (age_ns >> AGE_UNIT_NS_LOG2).min(MOST_AGE_UNITS.into()) as u32
}

impl Recollection {
    /// An age of over 17 s is cut to that.
    pub fn new(age_ns: u64, start: u8) -> Self {
        Self(units(age_ns) << 8 | u32::from(start))
    }

    /// Whether the target would remember a packet that first left `age_ns` before this NACK came.
    pub fn covers(self, age_ns: u64) -> bool {
        let age = units(age_ns);
        age + age / CLOCK_ERROR < self.0 >> 8
    }

    /// Which start of the target it is from.
    pub fn start(self) -> u8 {
        self.0 as u8
    }
}

/// What an ACK Request says above the message id, which fills half of its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plea {
    /// With SYN: the context is younger than the [`Recollection`] of this start, so it may be opened.
    Vouch {
        /// [`Recollection::start`].
        start: u8,
        /// It is ROD, which an ACK Request has no other way to say.
        ordered: bool,
    },
    /// The initiator must close this ordered context, so it cannot wait for a receive.
    Yield,
}

const VOUCH: u8 = 0xA0;
const VOUCH_ORDERED: u8 = 0xA1;
const YIELD: u8 = 0xA2;

impl Plea {
    /// The one in a payload, if it has one.
    pub fn of(payload: u32) -> Option<Self> {
        match payload.to_be_bytes() {
            [kind @ (VOUCH | VOUCH_ORDERED), start, ..] => {
                Some(Self::Vouch { start, ordered: kind == VOUCH_ORDERED })
            }
            [YIELD, ..] => Some(Self::Yield),
            _ => None,
        }
    }

    /// The payload that makes it.
    pub fn payload(self) -> u32 {
        u32::from_be_bytes(match self {
            Self::Vouch { start, ordered } => [VOUCH + u8::from(ordered), start, 0, 0],
            Self::Yield => [YIELD, 0, 0, 0],
        })
    }
}
