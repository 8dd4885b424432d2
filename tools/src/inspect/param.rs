//! `param`: timers, congestion control and DSCP.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};
use uenic::inspect::{Parameter, Setting, Unit};

use super::{LifetimeArgs, spell};
use crate::{BadUsage, Global, device, output, units};

#[derive(Subcommand)]
pub enum ParamCommand {
    /// Show every parameter with its default, permanent value and range
    List,
    /// Print one parameter's value, in the unit that its name gives
    Get {
        /// As `param list` names it
        name: Parameter,
    },
    /// Change a parameter, also under a running application, until the card loses power
    Set {
        /// As `param list` names it
        name: Parameter,
        /// A number in the unit that the name gives, a size or time such as 256K or 80us, a
        /// choice such as rccc or reps, or `default`
        #[arg(allow_negative_numbers = true)]
        value: String,
        #[command(flatten)]
        lifetime: LifetimeArgs,
    },
}

pub fn run(global: &Global, command: &ParamCommand) -> Result<()> {
    match command {
        ParamCommand::List => list(global, &device::manage(global)?.parameters()?),
        ParamCommand::Get { name } => {
            let value = device::manage(global)?.parameter(*name)?;
            global.report(&json!({ "name": name.name(), "value": value }), &[value.to_string()])
        }
        ParamCommand::Set { name, value, lifetime } => {
            let value = parse(*name, value).map_err(BadUsage)?;
            let manager = device::manage(global)?;
            match value {
                Some(value) => manager.set_parameter(*name, value, lifetime.get())?,
                None => manager.reset_parameter(*name, lifetime.get())?,
            }
            let value = manager.parameter(*name)?;
            global.report(
                &json!({ "name": name.name(), "value": value }),
                &[format!("{name}: {value}")],
            )
        }
    }
}

/// The names of its values from 0 on, as `sim run` spells them.
fn choices(parameter: Parameter) -> &'static [&'static str] {
    match parameter {
        Parameter::CongestionControl => &["none", "nscc", "rccc"],
        Parameter::PathSelection => &["oblivious", "bitmap", "reps", "mixed"],
        _ => &[],
    }
}

/// `None` for the default.
fn parse(parameter: Parameter, text: &str) -> Result<Option<u32>, String> {
    if text.eq_ignore_ascii_case("default") {
        return Ok(None);
    }
    if let Some(choice) = choices(parameter).iter().position(|it| text.eq_ignore_ascii_case(it)) {
        return Ok(Some(choice as u32));
    }
    // Without a unit, `units::duration` would take a fraction for seconds.
    let time = |unit_ns: u128| {
        let ns = match text.strip_suffix("ns") {
            Some(number) => number.parse().ok()?,
            None => units::duration(text)
                .ok()
                .filter(|_| text.ends_with(char::is_alphabetic))?
                .as_nanos(),
        };
        ns.is_multiple_of(unit_ns).then_some(ns / unit_ns)
    };
    let (with_unit, examples) = match parameter.unit() {
        Unit::Bytes => (units::size(text).ok().map(|bytes| bytes as u128), "262144 or 256K"),
        Unit::Nanoseconds => (time(1), "80000 or 80us"),
        Unit::Milliseconds => (time(1_000_000), "30000 or 30s"),
        _ => (None, "a whole number"),
    };
    let number = text.parse().ok().or(with_unit).ok_or_else(|| {
        let examples = [&[examples], choices(parameter)].concat().join(", ");
        format!("{text:?} is no value for {parameter}; write {examples}, or default")
    })?;
    u32::try_from(number).map(Some).map_err(|_| {
        format!("{text} is too much for {parameter}; `uenic param list` shows its range")
    })
}

fn list(global: &Global, settings: &[Setting]) -> Result<()> {
    let row = |setting: &Setting| {
        let show = |value| exactly(setting.parameter, value);
        vec![
            setting.parameter.to_string(),
            show(setting.value),
            show(setting.default),
            setting.permanent.map_or("-".into(), show),
            format!("{} to {}", show(*setting.range.start()), show(*setting.range.end())),
            setting.parameter.description().into(),
        ]
    };
    let header = ["NAME", "VALUE", "DEFAULT", "PERMANENT", "RANGE", "MEANING"];
    let lines = output::table(&header, &settings.iter().map(row).collect::<Vec<_>>());
    global.report(&json!({ "parameters": Value::from_iter(settings.iter().map(describe)) }), &lines)
}

/// With a unit where that loses nothing, so that what is shown can be set again.
fn exactly(parameter: Parameter, value: u32) -> String {
    let rounded = match parameter.unit() {
        Unit::Bytes => spell::bytes(value),
        Unit::Nanoseconds => spell::nanoseconds(value),
        Unit::Milliseconds => spell::nanoseconds(u64::from(value) * 1_000_000),
        _ => return value.to_string(),
    };
    if parse(parameter, &rounded) == Ok(Some(value)) { rounded } else { value.to_string() }
}

fn describe(setting: &Setting) -> Value {
    json!({
        "name": setting.parameter.name(),
        "value": setting.value,
        "default": setting.default,
        "permanent": setting.permanent,
        "min": setting.range.start(),
        "max": setting.range.end(),
        "unit": match setting.parameter.unit() {
            Unit::Bytes => Some("bytes"),
            Unit::Nanoseconds => Some("ns"),
            Unit::Milliseconds => Some("ms"),
            _ => None,
        },
        "description": setting.parameter.description(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_in_the_names_unit_unless_it_gives_its_own() {
        for text in ["80000", "80000ns", "80us", "80µs", "0.08ms"] {
            assert_eq!(parse(Parameter::MinTimeout, text), Ok(Some(80_000)), "{text}");
        }
        for text in ["120000", "120s", "2m"] {
            assert_eq!(parse(Parameter::TrialDeadline, text), Ok(Some(120_000)), "{text}");
        }
        assert_eq!(parse(Parameter::Window, "256K"), Ok(Some(256 << 10)));
        assert_eq!(parse(Parameter::Paths, "default"), Ok(None));
        for text in ["", "0.5", "-1", "4K", "5s", "4294967296", "1500us "] {
            assert!(parse(Parameter::MinTimeout, text).is_err(), "{text}");
        }
        assert!(parse(Parameter::TrialDeadline, "1500us").is_err());
        assert!(parse(Parameter::DataDscp, "1K").is_err());
    }

    #[test]
    fn a_listed_value_is_never_rounded() {
        assert_eq!(exactly(Parameter::MinTimeout, 200_000), "200us");
        assert_eq!(exactly(Parameter::MinTimeout, 200_001), "200001");
        assert_eq!(exactly(Parameter::Window, 1 << 30), "1GiB");
        assert_eq!(exactly(Parameter::Window, 141_994), "141994");
    }
}
