//! Reading and changing the parameters. A card keeps them in registers; the UDP fallback has only
//! its running firmware.

use std::ops::RangeInclusive;

use uenic_firmware_iface::admin::{QueryParameters, SetParameters};
use uenic_regs::Bus;
use zerocopy::FromBytes;

use super::{Lifetime, Parameter, Values};
use crate::device::shared::refused;
use crate::manage::Manager;
use crate::{Error, Result};

/// A parameter, as one device has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Which.
    pub parameter: Parameter,
    /// What is in force.
    pub value: u32,
    /// What the device has unless it is told otherwise.
    pub default: u32,
    /// What the card's flash holds for the next power-on, if that is not the default.
    pub permanent: Option<u32>,
    /// What it can be set to.
    pub range: RangeInclusive<u32>,
}

/// # Parameters
impl Manager {
    /// Every parameter that this device has. No firmware need run.
    pub fn parameters(&self) -> Result<Vec<Setting>> {
        let (values, defaults) = (self.values()?, self.defaults()?);
        let stored = if self.is_card() { self.stored_registers()? } else { Default::default() };
        let describe = |&parameter: &Parameter| {
            let permanent =
                stored.get(&parameter.place().offset).map(|&word| parameter.value_in(word));
            Some(Setting {
                parameter,
                value: values[parameter],
                default: defaults[parameter],
                permanent: permanent.filter(|&value| value != defaults[parameter]),
                range: parameter.range(self.is_card())?,
            })
        };
        Ok(Parameter::ALL.iter().filter_map(describe).collect())
    }

    /// The value in force. Unlike [`parameters`](Self::parameters), this leaves the flash alone.
    pub fn parameter(&self, parameter: Parameter) -> Result<u32> {
        parameter.range(self.is_card()).ok_or_else(|| only_on_cards(parameter))?;
        Ok(self.values()?[parameter])
    }

    /// Changes a parameter. A running application has the new value at once.
    pub fn set_parameter(
        &self,
        parameter: Parameter,
        value: u32,
        lifetime: Lifetime,
    ) -> Result<()> {
        self.refuse_tenant("change a parameter")?;
        let range = parameter.range(self.is_card()).ok_or_else(|| only_on_cards(parameter))?;
        if !parameter.accepts(value, self.is_card()) {
            let kind = if parameter == Parameter::Paths { "a power of two from " } else { "" };
            return Err(Error::InvalidArgument(format!(
                "{parameter} is {kind}{} to {}, not {value}; nothing was changed",
                range.start(),
                range.end()
            )));
        }
        lifetime.check(self)?;
        if self.is_card() {
            self.set_register(parameter, value, lifetime)?;
        }
        match self.application() {
            Some(_) => {
                let mut values = self.values()?;
                values[parameter] = value;
                let command = SetParameters { parameters: values.for_firmware() };
                match self.ask(&command) {
                    // The card has the value, and the application has no more use for it.
                    Err(_) if self.is_card() && self.health()?.application_failure().is_some() => {
                        Ok(())
                    }
                    answer => answer?.map(drop).map_err(refused::<SetParameters>),
                }
            }
            None if self.is_card() => Ok(()),
            None => Err(Error::Unavailable {
                device: self.name(),
                cause: "the UDP fallback keeps parameters only while an application has it open"
                    .into(),
                remedy: "start the application first".into(),
            }),
        }
    }

    /// Gives a parameter its default again.
    pub fn reset_parameter(&self, parameter: Parameter, lifetime: Lifetime) -> Result<()> {
        self.set_parameter(parameter, self.defaults()?[parameter], lifetime)
    }

    fn set_register(&self, parameter: Parameter, value: u32, lifetime: Lifetime) -> Result<()> {
        let (card, place) = (self.card()?, parameter.place());
        // The flash comes first, since it is what may be busy or fail.
        if lifetime == Lifetime::Permanent {
            let stored = self.stored_registers()?.get(&place.offset).copied();
            let word = place.insert(stored.unwrap_or(place.reset), value);
            self.store_settings(&[(place.offset, Some(word).filter(|&w| w != place.reset))])?;
        }
        card.write32(place.offset, place.insert(card.read32(place.offset), value));
        card.check()
    }

    fn values(&self) -> Result<Values> {
        self.refuse_tenant("read the parameters")?;
        if self.is_card() {
            let card = self.card()?;
            let values = Values::of_card(&card);
            return card.check().map(|()| values);
        }
        let answer = self.ask(&QueryParameters {})?.map_err(refused::<QueryParameters>)?;
        let (parameters, _) =
            FromBytes::read_from_prefix(&answer.body).expect("they fit in a reply");
        Ok(Values::of_firmware(&parameters))
    }

    fn defaults(&self) -> Result<Values> {
        if self.is_card() { Ok(Values::card_defaults()) } else { Values::udp_defaults() }
    }
}

fn only_on_cards(parameter: Parameter) -> Error {
    Error::Unsupported(format!("{parameter} is a card's; the UDP fallback has no such parameter"))
}
