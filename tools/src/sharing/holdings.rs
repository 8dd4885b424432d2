//! `res` under a broker: what each job and each process holds.

use anyhow::Result;
use serde_json::{Value, json};
use uenic::policy::{Amounts, JobsReport, Resource};

use crate::inspect::bytes;
use crate::{Global, output};

pub fn show(global: &Global, report: &JobsReport) -> Result<()> {
    let jobs = report.jobs.iter().map(|job| {
        let fields = json!({ "id": job.id });
        (fields, &job.held)
    });
    let holders = report.holders.iter().map(|it| {
        let fields =
            json!({ "job": it.job, "process": it.process, "user": it.user, "cgroup": it.cgroup });
        (fields, &it.held)
    });
    let (jobs, job_lines) = tabulate(&["JOB"], &Resource::ALL, jobs);
    let of_a_process = Resource::ALL.into_iter().filter(|&key| key != Resource::Contexts);
    let (holders, holder_lines) =
        tabulate(&["JOB", "PROCESS", "USER", "CGROUP"], &Vec::from_iter(of_a_process), holders);
    let lines = [job_lines, holder_lines].join(&String::new());
    global.report(&json!({ "jobs": jobs, "processes": holders }), &lines)
}

/// Adds to each entry's fields what it holds of `keys`, and lays the same out as a table.
fn tabulate<'a>(
    headings: &[&str],
    keys: &[Resource],
    entries: impl Iterator<Item = (Value, &'a Amounts)>,
) -> (Vec<Value>, Vec<String>) {
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for (mut fields, held) in entries {
        let names = fields.as_object().into_iter().flat_map(|fields| fields.values());
        let mut row: Vec<_> = names.map(output::plain).collect();
        for key in keys {
            let amount = held.get(key).copied().unwrap_or(0);
            fields[key.key()] = amount.into();
            row.push(if *key == Resource::PinnedBytes {
                bytes(amount)
            } else {
                amount.to_string()
            });
        }
        objects.push(fields);
        rows.push(row);
    }
    let header: Vec<_> = headings.iter().copied().chain(keys.iter().map(|key| key.key())).collect();
    (objects, output::table(&header, &rows))
}
