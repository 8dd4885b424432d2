//! `log`: the event rings of the card and of a firmware on the host.

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};
use uenic::manage::{Health, Manager};
use uenic_firmware_iface::Status;
use uenic_firmware_iface::admin::{AdminStatus, Opcode};
use uenic_firmware_iface::image::{BootReason, Refusal, Slot, Version};
use uenic_firmware_iface::log::{self, Event, Form, Record};
use uenic_firmware_iface::retained::CrashKind;

use super::uptime;
use crate::{Global, device, interrupt, output};

const FOLLOW_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    /// Whose firmware wrote it: the card's or the host's. Each has its own time.
    source: &'static str,
    record: Record,
}

pub fn run(global: &Global, follow: bool) -> Result<()> {
    let manager = device::manage(global)?;
    manager.refuse_tenant("read the firmware's log")?;
    if follow {
        return self::follow(global, &manager);
    }
    let events = events(&manager.health()?);
    let lines: Vec<String> = events.iter().map(Entry::line).collect();
    global.report(&json!({ "events": events.iter().map(Entry::json).collect::<Value>() }), &lines)
}

fn follow(global: &Global, manager: &Manager) -> Result<()> {
    let mut shown = Vec::new();
    while !interrupt::requested() {
        let events = events(&manager.health()?);
        if let Some(count) = missed(&shown, &events) {
            output::note(format_args!(
                "{count} events were overwritten before they could be shown"
            ));
        }
        // Whole records are compared, since numbers start again after a power cut.
        for event in events.iter().filter(|event| !shown.contains(*event)) {
            global.report(&event.json(), &[event.line()])?;
        }
        shown = events;
        std::thread::sleep(FOLLOW_PERIOD);
    }
    Ok(())
}

/// How many records came and went between two looks, if any did.
fn missed(earlier: &[Entry], later: &[Entry]) -> Option<u32> {
    let gap = |source| {
        let newest = earlier.iter().rfind(|entry| entry.source == source)?.record.number;
        let oldest = later.iter().find(|entry| entry.source == source)?.record.number;
        oldest.checked_sub(newest)?.checked_sub(1).filter(|&count| count > 0)
    };
    gap("card").or_else(|| gap("host"))
}

/// The card's, then the host's; each oldest first.
pub fn events(health: &Health) -> Vec<Entry> {
    let rings = [("card", health.retained()), ("host", health.host_retained())];
    let entries = |(source, memory): (_, Option<_>)| {
        memory.into_iter().flat_map(log::records).map(move |record| Entry { source, record })
    };
    rings.into_iter().flat_map(entries).collect()
}

impl Entry {
    fn event(&self) -> Option<Event> {
        Event::from_code(self.record.code.try_into().ok()?)
    }

    fn arguments(&self) -> Map<String, Value> {
        const UNKNOWN: &[(&str, Form)] =
            &[("a", Form::Hex), ("b", Form::Hex), ("c", Form::Hex), ("d", Form::Hex)];
        let forms = self.event().map_or(UNKNOWN, Event::arguments).iter();
        let shown = |(at, &(name, form)): (usize, &(&str, Form))| {
            (name.into(), show(form, &self.record.arguments[at..]))
        };
        forms.enumerate().map(shown).collect()
    }

    pub fn json(&self) -> Value {
        json!({
            "source": self.source,
            "number": self.record.number,
            "time_ns": self.record.time_ns,
            "code": self.record.code,
            "event": self.event().map_or("unknown".into(), snake_case),
            "arguments": self.arguments(),
        })
    }

    pub fn line(&self) -> String {
        let unknown = || format!("Event {}, which this tool does not know.", self.record.code);
        let text = self.event().map_or_else(unknown, |event| event.description().into());
        let argument = |(name, value): (&String, &Value)| match output::plain(value) {
            text if text.contains(' ') => format!(" {name}=\"{text}\""),
            word => format!(" {name}={word}"),
        };
        let arguments: String = self.arguments().iter().map(argument).collect();
        format!("[{:>13}] {}: {text}{arguments}", uptime(self.record.time_ns), self.source)
    }
}

/// A code that this tool does not know is shown as its number.
fn show(form: Form, arguments: &[u32]) -> Value {
    let value = arguments[0];
    let code = u8::try_from(value).ok();
    let text = match form {
        Form::Number => None,
        Form::Hex => Some(format!("{value:#010x}")),
        Form::Ipv4 => Some(Ipv4Addr::from(value).to_string()),
        Form::Ipv6End => {
            let groups = |word: &u32| format!(":{:x}:{:x}", word >> 16, word & 0xFFFF);
            Some(format!("*:*{}", arguments.iter().map(groups).collect::<String>()))
        }
        Form::Version => Some(Version::from_packed(value).to_string()),
        Form::Slot => code.and_then(Slot::from_code).map(|slot| slot.to_string()),
        Form::BootReason => code.and_then(BootReason::from_code).map(|reason| reason.to_string()),
        Form::Refusal => code.and_then(Refusal::from_code).map(|refusal| refusal.to_string()),
        Form::Status => code.and_then(Status::from_code).map(snake_case),
        Form::Opcode => code.and_then(Opcode::from_code).map(snake_case),
        Form::AdminStatus => code.and_then(AdminStatus::from_code).map(snake_case),
        Form::CrashKind => code.and_then(CrashKind::from_code).map(snake_case),
    };
    text.map_or(value.into(), Value::from)
}

fn snake_case(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u32, code: u32, arguments: [u32; 4]) -> Entry {
        Entry { source: "card", record: Record { number, code, time_ns: 1_500_000_999, arguments } }
    }

    #[test]
    fn arguments_are_named_and_what_is_unknown_is_shown_as_numbers() {
        let over_ipv6 = entry(0, Event::Ipv6SendsFailed as u32, [6, 0xA_0000, 0, 0xBC_0007]);
        assert_eq!(over_ipv6.arguments()["peer"], "*:*:a:0:0:0:bc:7");
        let failed = entry(0, Event::SendsFailed as u32, [0xC000_0207, 6, 0, 0]);
        assert_eq!(
            failed.line(),
            "[     1.500000] card: Sends to a peer failed. peer=192.0.2.7 status=bad_length"
        );
        let refused = entry(0, Event::ImageRefused as u32, [0x102, 3, 0, 0]).json();
        assert_eq!(refused["arguments"], json!({ "slot": 0x102, "reason": "it is truncated" }));
        let unknown = entry(0, 0x110, [u32::MAX; 4]);
        assert_eq!(
            [&unknown.json()["event"], &unknown.json()["arguments"]["d"]],
            ["unknown", "0xffffffff"]
        );
    }

    #[test]
    fn only_a_gap_in_the_numbers_counts_as_missed_events() {
        let ring = |numbers: std::ops::Range<u32>| -> Vec<_> {
            numbers.map(|n| entry(n, 1, [0; 4])).collect()
        };
        assert_eq!(missed(&ring(0..5), &ring(9..20)), Some(4));
        for later in [5..20, 3..20, 0..2] {
            assert_eq!(missed(&ring(0..5), &ring(later)), None);
        }
    }
}
