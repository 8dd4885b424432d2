//! Checks a host and its device one thing at a time, and says how to mend each.

mod device;
mod firmware;
mod platform;

use std::fmt;

use super::Host;
use crate::Result;
use crate::device::target::Target;
use crate::pci::sysfs::{PciAddress, VFIO_DRIVER};

/// How a [`Check`] came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing is wrong.
    Passed,
    /// The device works, but something deserves attention.
    Warning,
    /// The device does not work, or not as it should.
    Failed,
    /// It could not be made.
    Skipped,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "ok",
            Self::Warning => "warning",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        })
    }
}

/// One thing that [`diagnose`](super::diagnose) looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// The device that it concerns.
    pub device: String,
    /// A word that scripts can rely on, such as `iommu` or `firmware`.
    pub name: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// What was found. It may quote a card or another process, so escape it for a terminal.
    pub finding: String,
    /// With every warning and failure, the shell command that mends it or, where no command can,
    /// shows more. Words in capitals, such as `IMAGE`, are for the reader to fill in.
    pub fix: Option<String>,
}

/// A finding, and where something is wrong its fix.
enum Outcome {
    Passed(String),
    Warning(String, String),
    Failed(String, String),
    Skipped(String),
}

/// The checks so far, and the device that the next ones concern.
struct Report {
    device: String,
    checks: Vec<Check>,
}

impl Outcome {
    /// Makes a warning of a failure.
    fn tolerated(self, excuse: &str) -> Self {
        match self {
            Self::Failed(finding, fix) => Self::Warning(format!("{excuse} {finding}"), fix),
            other => other,
        }
    }
}

impl Report {
    fn add(&mut self, name: &'static str, outcome: Outcome) {
        let (verdict, finding, fix) = match outcome {
            Outcome::Passed(finding) => (Verdict::Passed, finding, None),
            Outcome::Warning(finding, fix) => (Verdict::Warning, finding, Some(fix)),
            Outcome::Failed(finding, fix) => (Verdict::Failed, finding, Some(fix)),
            Outcome::Skipped(finding) => (Verdict::Skipped, finding, None),
        };
        self.checks.push(Check { device: self.device.clone(), name, verdict, finding, fix });
    }

    /// The first of this device's checks that has failed, among `names`.
    fn failure_among(&self, names: &[&str]) -> Option<&'static str> {
        let mut own = self.checks.iter().filter(|check| check.device == self.device);
        Some(own.find(|c| c.verdict == Verdict::Failed && names.contains(&c.name))?.name)
    }

    /// The command line of `uenic` for this device.
    fn uenic(&self, arguments: &str) -> String {
        format!("uenic -d {} {arguments}", quoted(&self.device))
    }
}

impl Host<'_> {
    pub(super) fn diagnose(&self, device: &str) -> Result<Vec<Check>> {
        let mut report = Report { device: device.into(), checks: Vec::new() };
        if device != "auto" {
            match Target::parse(device)? {
                Target::Pci(address) => self.check_card(address, &mut report),
                other => self.check_device(&other, &mut report),
            }
            return Ok(report.checks);
        }

        let cards = self.cards()?;
        let bound: Vec<_> =
            cards.iter().filter(|card| card.driver.as_deref() == Some(VFIO_DRIVER)).collect();
        if let [first, _, ..] = bound[..] {
            let finding = "several cards are bound, so every command has to name one".into();
            report.add(
                "card",
                Outcome::Warning(finding, format!("export UENIC_DEVICE={}", first.address)),
            );
        }
        for card in &cards {
            self.check_card(card.address.parse()?, &mut report);
        }
        if cards.is_empty() {
            let finding = "this host has no card, so the software fallback is used";
            report.add("card", Outcome::Skipped(finding.into()));
            self.check_platform(None, &mut report);
            self.check_device(&Target::parse("udp:0.0.0.0")?, &mut report);
        }
        Ok(report.checks)
    }

    fn check_card(&self, address: PciAddress, report: &mut Report) {
        report.device = address.to_string();
        let function = self.function(address);
        if let Err(error) = function.check_identity() {
            return report
                .add("card", Outcome::Failed(device::cause_of(&error), "uenic list".into()));
        }
        self.check_platform(Some(&function), report);
        match report.failure_among(&["iommu", "binding", "group", "permissions"]) {
            Some(name) => {
                report.add("device", Outcome::Skipped(format!("needs the {name} mended")))
            }
            None => self.check_device(&Target::Pci(address), report),
        }
    }
}

/// `word` as a shell has to be given it.
fn quoted(word: &str) -> String {
    let is_plain = |any: char| any.is_ascii_alphanumeric() || "/:._-+,@".contains(any);
    if word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
