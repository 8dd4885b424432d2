//! `limit set` and `limit show`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Map, Value, json};
use uenic::policy::{Admin, Group, GroupReport, Meter, Resource};

use crate::host::user_id;
use crate::{Global, output};

#[derive(Subcommand)]
pub enum Command {
    /// Change some of a group's limits, and keep the others
    Set {
        /// A cgroup's path, such as / or /system.slice; user:NAME; or job:ID
        #[arg(value_parser = group)]
        group: Group,
        /// 'DEVICE KEY=N …', as in rdma.max. DEVICE may be * for every one, and N may be max. The
        /// keys are hca_handle, hca_object, endpoints, completion_queues, regions, address_handles,
        /// pinned_bytes, dma_mappings and contexts
        #[arg(required = true)]
        rule: Vec<String>,
    },
    /// Show the limits, with what each group holds, its peak and its refusals
    Show {
        /// Only this one
        #[arg(value_parser = group)]
        group: Option<Group>,
    },
}

fn group(text: &str) -> Result<Group, String> {
    match text.trim().split_once(':') {
        Some((kind, user)) if kind.eq_ignore_ascii_case("user") => {
            user_id(user.trim()).map(Group::User)
        }
        _ => text.parse().map_err(|error: uenic::Error| error.to_string()),
    }
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    let admin = Admin::open(&global.device)?;
    let only = match command {
        Command::Set { group, rule } => {
            admin.set_limits(group, &rule.join(" "))?;
            Some(group)
        }
        Command::Show { group } => group.as_ref(),
    };
    let mut report = admin.limits()?;
    report.groups.retain(|shown| only.is_none_or(|only| shown.group == *only));
    let device = &report.device;
    let mut lines: Vec<_> = report.groups.iter().flat_map(|group| lines(device, group)).collect();
    if let Some(group) = only.filter(|_| lines.is_empty()) {
        lines.push(format!("{group} has no limit and no process, or is not yours to see"));
    }
    let groups: Vec<_> = report.groups.iter().map(to_json).collect();
    global.report(&json!({ "device": device, "groups": groups }), &lines)
}

/// The group's rules as `limit set` takes them, then each key that is limited or has been used.
fn lines(device: &str, report: &GroupReport) -> Vec<String> {
    let rules = [(device, &report.limits), ("*", &report.every_device)].into_iter();
    let rules = rules.filter(|(_, limits)| !limits.is_empty());
    let mut within: Vec<_> = rules.map(|(device, limits)| format!("{device} {limits}")).collect();
    let row = |(&key, meter): (&Resource, &Meter)| {
        let max = report.max(key);
        let is_idle = max.is_none() && *meter == Meter::default();
        let names = [key.to_string(), max.map_or("max".into(), |max| max.to_string())];
        let counts = [meter.current, meter.peak, meter.refusals].map(|count| count.to_string());
        (!is_idle).then(|| names.into_iter().chain(counts).collect())
    };
    let rows: Vec<_> = report.meters.iter().filter_map(row).collect();
    if !rows.is_empty() {
        within.extend(output::table(&["KEY", "MAX", "CURRENT", "PEAK", "REFUSALS"], &rows));
    }
    let within = within.iter().map(|line| format!("  {line}"));
    [report.group.to_string()].into_iter().chain(within).collect()
}

fn to_json(report: &GroupReport) -> Value {
    let by_key = |value: &dyn Fn(Resource, &Meter) -> Option<u64>| -> Map<_, _> {
        report.meters.iter().map(|(&key, it)| (key.to_string(), json!(value(key, it)))).collect()
    };
    json!({
        "group": report.group,
        "limits": report.limits,
        "every_device": report.every_device,
        "max": by_key(&|key, _| report.max(key)),
        "current": by_key(&|_, meter| Some(meter.current)),
        "peak": by_key(&|_, meter| Some(meter.peak)),
        "refusals": by_key(&|_, meter| Some(meter.refusals)),
    })
}
