//! `selftest`.

use anyhow::Result;
use serde_json::{Value, json};
use uenic::manage::{Check, SelftestError};

use crate::{Global, device, output};

pub fn run(global: &Global) -> Result<()> {
    let manager = device::manage(global)?;
    let show = |check: &Check, result: &str| {
        if !global.json {
            // The verdict is in the exit status, also if nobody reads this.
            let _ = output::print(format_args!("{check:<12}{result}"));
        }
    };
    let mut passed = Vec::new();
    let outcome = manager.selftest(|check| {
        show(&check, "passed");
        passed.push(check);
    });
    let failure = match &outcome {
        Ok(()) => None,
        Err(SelftestError::Failed { check, cause }) => Some((check, cause)),
        Err(_) => return Ok(outcome?),
    };
    let step = |check: &Check| {
        let cause = failure.filter(|(failed, _)| *failed == check).map(|(_, cause)| cause);
        let result = match cause {
            _ if passed.contains(check) => "passed",
            Some(_) => "failed",
            None => "skipped",
        };
        if result != "passed" {
            show(check, result);
        }
        json!({ "name": check.to_string(), "result": result, "cause": cause })
    };
    let steps: Value = Check::ALL.iter().map(step).collect();
    let reported = global.report(&json!({ "passed": failure.is_none(), "steps": steps }), &[]);
    outcome?;
    reported
}
