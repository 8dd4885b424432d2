//! `doctor`.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use uenic::host::{self, Check, Verdict};

use crate::Global;
use crate::output::ReaderLeft;

pub fn run(global: &Global) -> Result<()> {
    let checks = host::diagnose(&global.device)?;
    let failures = checks.iter().filter(|check| check.verdict == Verdict::Failed).count();
    let fields =
        json!({ "ok": failures == 0, "checks": checks.iter().map(fields).collect::<Value>() });
    match (global.report(&fields, &lines(&checks)), failures) {
        (Err(error), _) if !error.is::<ReaderLeft>() => Err(error),
        (printed, 0) => printed,
        (_, 1) => bail!("1 check failed"),
        (_, _) => bail!("{failures} checks failed"),
    }
}

fn fields(check: &Check) -> Value {
    json!({
        "device": check.device,
        "check": check.name,
        "verdict": check.verdict.to_string(),
        "finding": check.finding,
        "fix": check.fix,
    })
}

fn lines(checks: &[Check]) -> Vec<String> {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for device in checks.chunk_by(|a, b| a.device == b.device) {
        lines.push(device[0].device.clone());
        for Check { verdict, name, finding, fix, .. } in device {
            lines.push(format!("  {verdict:<7}  {name:<width$}  {finding}"));
            lines.extend(fix.iter().map(|fix| format!("  {:<7}  {:<width$}  fix: {fix}", "", "")));
        }
    }
    lines
}
