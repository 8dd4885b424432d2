//! Counts what a send and its completion cost the host, with callgrind.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Report, Target, build_release, number};
use crate::command::Run;
use crate::install;

const ALLOCATORS: [&str; 5] = ["malloc", "calloc", "realloc", "posix_memalign", "free"];

pub(super) fn run(report: &mut Report) -> Result<()> {
    let functions = ["fast_path::post_batch", "fast_path::collect_batch"];
    let (profile, counts) =
        Profile::take(&build_release("--bench", "fast_path")?, &[], &functions)?;
    let sends = number(&counts, "/sends")?;

    println!("Instruction counts; batches of 32, the simulated card's doorbell included");
    report.row(
        "instructions per send and its completion",
        profile.instructions / sends,
        Target::AtMost(200.0),
    );
    report.row("system calls", profile.system_calls, Target::AtMost(0.0));
    report.row("instructions in the allocator", profile.in_allocator, Target::AtMost(0.0));
    report.row("register reads", number(&counts, "/register_reads")?, Target::AtMost(0.0));
    let doorbells = number(&counts, "/doorbell_writes")? / number(&counts, "/batches")?;
    report.row("doorbells per batch", doorbells, Target::AtMost(1.0));
    Ok(())
}

#[derive(Debug, PartialEq)]
pub(super) struct Profile {
    pub(super) instructions: f64,
    system_calls: f64,
    in_allocator: f64,
}

impl Profile {
    /// Counts what `program` does inside `functions`. Also returns the JSON that it prints.
    pub(super) fn take(
        program: &Path,
        arguments: &[String],
        functions: &[&str],
    ) -> Result<(Self, Value)> {
        install::programs(&[("valgrind", "valgrind")])?;
        let file = tempfile::NamedTempFile::new()?;
        let printed = Command::new("valgrind")
            .args(["--quiet", "--tool=callgrind", "--collect-atstart=no", "--collect-systime=yes"])
            .args(functions.iter().map(|function| format!("--toggle-collect={function}")))
            .arg("--compress-strings=no")
            .arg(format!("--callgrind-out-file={}", file.path().display()))
            .arg(program)
            .args(arguments)
            .read()?;
        let profile = Self::parse(&fs::read_to_string(file.path())?)?;
        ensure!(profile.instructions > 0.0, "callgrind did not find the functions to count");
        Ok((profile, serde_json::from_str(&printed)?))
    }

    /// Reads callgrind's output, whose events are `Ir sysCount sysTime`; trailing zeros are left out.
    fn parse(text: &str) -> Result<Self> {
        let column = |line: &str, nth| {
            line.split_whitespace().nth(nth).and_then(|word| word.parse().ok()).unwrap_or(0.0)
        };
        ensure!(
            text.lines().any(|line| line.starts_with("events: Ir sysCount")),
            "callgrind counted other events"
        );
        let totals = text
            .lines()
            .find(|line| line.starts_with("totals:"))
            .context("callgrind gave no totals")?;
        let (mut function, mut in_allocator) = ("", 0.0);
        for line in text.lines() {
            if let Some(name) = line.strip_prefix("fn=") {
                function = name;
            } else if line
                .starts_with(|first: char| first.is_ascii_digit() || "+-*".contains(first))
                && ALLOCATORS.contains(&function)
            {
                in_allocator += column(line, 1);
            }
        }
        Ok(Self { instructions: column(totals, 1), system_calls: column(totals, 2), in_allocator })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_shows_its_system_calls_and_allocations() {
        let text =
            "events: Ir sysCount sysTime\nfn=post\n0 90 2\nfn=malloc\n12 7\n+3 5\ntotals: 102 2\n";
        let expected = Profile { instructions: 102.0, system_calls: 2.0, in_allocator: 12.0 };
        assert_eq!(Profile::parse(text).unwrap(), expected);
    }
}
