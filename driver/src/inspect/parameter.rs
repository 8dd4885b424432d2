//! The transport's parameters: their names and ranges, and where a card and a firmware keep them.

use std::fmt;
use std::ops::{Index, IndexMut, RangeInclusive};
use std::str::FromStr;

use uenic_firmware::Profile;
use uenic_firmware::datapath::PORT_BLOCK_LEN;
use uenic_firmware_iface::inspect::Parameters;
use uenic_regs::{Bus, param};

use crate::Error;

/// What a parameter's number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes.
    Bytes,
    /// Nanoseconds.
    Nanoseconds,
    /// Milliseconds.
    Milliseconds,
    /// Nothing; it is a plain number.
    Number,
}

/// Where a card keeps a parameter.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) offset: u32,
    /// The whole register at power-on.
    pub(super) reset: u32,
    mask: u32,
    shift: usize,
}

impl Place {
    pub(super) fn extract(self, register: u32) -> u32 {
        register >> self.shift & self.mask
    }

    pub(super) fn insert(self, register: u32, value: u32) -> u32 {
        register & !(self.mask << self.shift) | value << self.shift
    }
}

macro_rules! parameters {
    ($(
        #[doc = $doc:literal]
        $variant:ident = $name:literal, $unit:ident, $range:expr,
            $register:ident :: $field:ident @ $offset:ident = $reset:ident;
    )*) => {
        /// Something that can be tuned.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Parameter { $(#[doc = $doc] $variant,)* }

        impl Parameter {
            /// Each of them.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// As `uenic param` spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// One sentence about it.
            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $doc.trim_ascii(),)* }
            }

            /// What its number counts.
            pub fn unit(self) -> Unit {
                match self { $(Self::$variant => Unit::$unit,)* }
            }

            fn widest_range(self) -> RangeInclusive<u32> {
                match self { $(Self::$variant => $range,)* }
            }

            pub(super) fn place(self) -> Place {
                let (offset, reset, mask, shift) = match self {
                    $(Self::$variant => {
                        let field = param::$register::$field;
                        (param::$offset, param::$reset, field.mask, field.shift)
                    })*
                };
                Place { offset, reset, mask, shift }
            }
        }
    };
}

parameters! {
    /// The most that may be in flight to one peer, whatever congestion control allows.
    Window = "window_bytes", Bytes, 1..=1 << 30, WINDOW::BYTES @ WINDOW_OFFSET = WINDOW_RESET;
    /// The retransmission timeout until a round trip has been measured.
    InitialTimeout = "initial_timeout_ns", Nanoseconds, 1_000..=500_000_000,
        INITIAL_TIMEOUT::NS @ INITIAL_TIMEOUT_OFFSET = INITIAL_TIMEOUT_RESET;
    /// The shortest retransmission timeout. Tail-loss probes may go sooner.
    MinTimeout = "min_timeout_ns", Nanoseconds, 1_000..=500_000_000,
        MIN_TIMEOUT::NS @ MIN_TIMEOUT_OFFSET = MIN_TIMEOUT_RESET;
    /// How long an ACK is held back to cover more packets. Over UDP it counts from the latest.
    AckDelay = "ack_delay_ns", Nanoseconds, 0..=100_000_000,
        ACK_DELAY::NS @ ACK_DELAY_OFFSET = ACK_DELAY_RESET;
    /// An ACK goes at once when this much is unacknowledged.
    AckBytes = "ack_bytes", Bytes, 0..=1 << 30, ACK_BYTES::BYTES @ ACK_BYTES_OFFSET = ACK_BYTES_RESET;
    /// How many entropy values to spray over: a power of two.
    Paths = "paths", Number, 1..=4096, PATHS::COUNT @ PATHS_OFFSET = PATHS_RESET;
    /// The DSCP of data packets.
    DataDscp = "data_dscp", Number, 0..=63, DSCP::DATA @ DSCP_OFFSET = DSCP_RESET;
    /// The DSCP of ACKs, NACKs and control packets.
    ControlDscp = "control_dscp", Number, 0..=63, DSCP::CONTROL @ DSCP_OFFSET = DSCP_RESET;
    /// The DSCP that switches give to a packet which they trim.
    TrimmedDscp = "trimmed_dscp", Number, 0..=63, DSCP::TRIMMED @ DSCP_OFFSET = DSCP_RESET;
    /// The DSCP that the last switch gives to a packet which it trims.
    LastHopTrimmedDscp = "last_hop_trimmed_dscp", Number, 0..=63,
        DSCP::TRIMMED_LAST_HOP @ DSCP_OFFSET = DSCP_RESET;
    /// What limits a sender: 0 for only the window, 1 for NSCC, 2 for RCCC.
    CongestionControl = "congestion_control", Number, 0..=2,
        CONGESTION::ALGORITHM @ CONGESTION_OFFSET = CONGESTION_RESET;
    /// How paths are chosen: 0 for oblivious, 1 for bitmap, 2 for REPS, 3 for mixed.
    PathSelection = "path_selection", Number, 0..=3,
        CONGESTION::PATH_SELECTION @ CONGESTION_OFFSET = CONGESTION_RESET;
    /// The round trip of the idle fabric's longest path; 0 has it measured.
    BaseRoundTrip = "base_round_trip_ns", Nanoseconds, 0..=100_000_000,
        BASE_ROUND_TRIP::NS @ BASE_ROUND_TRIP_OFFSET = BASE_ROUND_TRIP_RESET;
    /// How long a new firmware image has to be confirmed.
    TrialDeadline = "trial_deadline_ms", Milliseconds, uenic_boot::TRIAL_MS,
        TRIAL_DEADLINE::MS @ TRIAL_DEADLINE_OFFSET = TRIAL_DEADLINE_RESET;
}

impl Parameter {
    /// `None` if such a device has no use for it.
    pub(super) fn range(self, is_card: bool) -> Option<RangeInclusive<u32>> {
        match self {
            Self::TrialDeadline if !is_card => None,
            Self::Paths if !is_card => Some(1..=PORT_BLOCK_LEN.into()),
            _ => Some(self.widest_range()),
        }
    }

    pub(super) fn accepts(self, value: u32, is_card: bool) -> bool {
        self.range(is_card).is_some_and(|range| range.contains(&value))
            && (self != Self::Paths || value.is_power_of_two())
    }

    /// What a card's register stands for. Anything may have been written there.
    pub(super) fn value_in(self, register: u32) -> u32 {
        let place = self.place();
        let value = place.extract(register);
        if self.accepts(value, true) { value } else { place.extract(place.reset) }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Parameter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        Self::ALL.iter().copied().find(|parameter| parameter.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|parameter| parameter.name()).collect();
            Error::InvalidArgument(format!("{text:?} is no parameter; use {}", names.join(", ")))
        })
    }
}

/// A value for each parameter.
#[derive(Clone, Copy)]
pub(crate) struct Values([u32; Parameter::ALL.len()]);

impl Values {
    fn from_fn(mut value: impl FnMut(Parameter) -> u32) -> Self {
        Self(std::array::from_fn(|index| value(Parameter::ALL[index])))
    }

    /// From a card's registers. A value out of its range gives way to the default.
    pub(crate) fn of_card(bus: &dyn Bus) -> Self {
        Self::from_fn(|parameter| parameter.value_in(bus.read32(parameter.place().offset)))
    }

    pub(super) fn card_defaults() -> Self {
        Self::from_fn(|parameter| parameter.value_in(parameter.place().reset))
    }

    pub(crate) fn udp_defaults() -> crate::Result<Self> {
        let tuning = Profile::HOST_ON_SOCKETS.tuning;
        let mut values = Self::card_defaults();
        values[Parameter::Window] = crate::fallback::udp_window_bytes()?;
        values[Parameter::InitialTimeout] = tuning.initial_timeout_ns;
        values[Parameter::MinTimeout] = tuning.min_timeout_ns;
        values[Parameter::AckDelay] = tuning.ack_delay_ns;
        values[Parameter::AckBytes] = tuning.ack_bytes;
        values[Parameter::Paths] = tuning.paths.into();
        Ok(values)
    }

    pub(super) fn of_firmware(parameters: &Parameters) -> Self {
        Self::from_fn(|parameter| match parameter {
            Parameter::Window => parameters.window_bytes.get(),
            Parameter::InitialTimeout => parameters.initial_timeout_ns.get(),
            Parameter::MinTimeout => parameters.min_timeout_ns.get(),
            Parameter::AckDelay => parameters.ack_delay_ns.get(),
            Parameter::AckBytes => parameters.ack_bytes.get(),
            Parameter::Paths => parameters.paths.get(),
            Parameter::DataDscp => parameters.data_dscp.get().into(),
            Parameter::ControlDscp => parameters.control_dscp.get().into(),
            Parameter::TrimmedDscp => parameters.trimmed_dscp.into(),
            Parameter::LastHopTrimmedDscp => parameters.last_hop_trimmed_dscp.into(),
            Parameter::CongestionControl => parameters.congestion_control.into(),
            Parameter::PathSelection => parameters.path_selection.into(),
            Parameter::BaseRoundTrip => parameters.base_round_trip_ns.get(),
            Parameter::TrialDeadline => param::TRIAL_DEADLINE_RESET,
        })
    }

    pub(crate) fn for_firmware(&self) -> Parameters {
        Parameters {
            window_bytes: self[Parameter::Window].into(),
            initial_timeout_ns: self[Parameter::InitialTimeout].into(),
            min_timeout_ns: self[Parameter::MinTimeout].into(),
            ack_delay_ns: self[Parameter::AckDelay].into(),
            ack_bytes: self[Parameter::AckBytes].into(),
            paths: self[Parameter::Paths].into(),
            data_dscp: (self[Parameter::DataDscp] as u16).into(),
            control_dscp: (self[Parameter::ControlDscp] as u16).into(),
            base_round_trip_ns: self[Parameter::BaseRoundTrip].into(),
            trimmed_dscp: self[Parameter::TrimmedDscp] as u8,
            last_hop_trimmed_dscp: self[Parameter::LastHopTrimmedDscp] as u8,
            congestion_control: self[Parameter::CongestionControl] as u8,
            path_selection: self[Parameter::PathSelection] as u8,
        }
    }
}

impl Index<Parameter> for Values {
    type Output = u32;

    fn index(&self, parameter: Parameter) -> &u32 {
        &self.0[parameter as usize]
    }
}

impl IndexMut<Parameter> for Values {
    fn index_mut(&mut self, parameter: Parameter) -> &mut u32 {
        &mut self.0[parameter as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_are_the_firmwares() {
        for &parameter in Parameter::ALL.iter().filter(|&&p| p != Parameter::TrialDeadline) {
            let (least, most) = parameter.widest_range().into_inner();
            for value in [least.saturating_sub(1), least, least + 2, most, most + 1] {
                let mut values = Values::card_defaults();
                values[parameter] = value;
                let is_valid = values.for_firmware().are_valid();
                assert_eq!(parameter.accepts(value, true), is_valid, "{parameter} = {value}");
            }
        }
    }
}
