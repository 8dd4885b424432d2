//! `res`: what the jobs hold, and the delivery contexts.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use uenic::inspect::{Contexts, Initiator, Job, Target};
use uenic::policy::Admin;

use super::spell::{bytes, nanoseconds};
use crate::{Global, device, output, sharing};

#[derive(Args)]
pub struct ResArgs {
    #[command(subcommand)]
    what: Option<What>,
}

#[derive(Subcommand)]
enum What {
    /// Show each delivery context with its window, timers and paths
    Contexts,
}

pub fn run(global: &Global, args: &ResArgs) -> Result<()> {
    if args.what.is_none()
        && let Some(broker) = Admin::find(&global.device)?
    {
        return sharing::show_holdings(global, &broker.jobs()?);
    }
    let manager = device::manage(global)?;
    if manager.application().is_none() {
        output::note(format_args!("no application has {} open", manager.name()));
    }
    match (&args.what, manager.application().and_then(|owner| owner.broker)) {
        (None, Some(broker)) => sharing::show_holdings(global, &Admin::open(&broker)?.jobs()?),
        (None, None) => jobs(global, &manager.jobs()?),
        (Some(What::Contexts), _) => contexts(global, &manager.contexts()?),
    }
}

/// A column's heading, and how to fill it.
type Column<T> = (&'static str, fn(&T) -> String);

fn table<T>(columns: &[Column<T>], entries: &[T]) -> Vec<String> {
    let header: Vec<_> = columns.iter().map(|&(heading, _)| heading).collect();
    let row = |entry| columns.iter().map(|(_, cell)| cell(entry)).collect();
    output::table(&header, &entries.iter().map(row).collect::<Vec<_>>())
}

fn jobs(global: &Global, jobs: &[Job]) -> Result<()> {
    let columns: [Column<Job>; _] = [
        ("JOB", |job| job.id.to_string()),
        ("HCA_HANDLE", |job| job.hca_handle.to_string()),
        ("HCA_OBJECT", |job| job.hca_object.to_string()),
        ("PINNED", |job| bytes(job.pinned_bytes)),
        ("ENDPOINTS", |job| job.endpoints.to_string()),
        ("COMPLETION_QUEUES", |job| job.completion_queues.to_string()),
        ("REGIONS", |job| job.regions.to_string()),
        ("ADDRESS_HANDLES", |job| job.address_handles.to_string()),
    ];
    global.report(&json!({ "jobs": jobs }), &table(&columns, jobs))
}

fn contexts(global: &Global, contexts: &Contexts) -> Result<()> {
    let sending: [Column<Initiator>; _] = [
        ("ID", |c| c.id.to_string()),
        ("SENDS TO", |c| c.peer.to_string()),
        ("JOB", |c| c.job.to_string()),
        ("LANE", |c| output::plain(&json!(c.lane))),
        ("PHASE", |c| output::plain(&json!(c.phase))),
        ("NEXT_PSN", |c| c.next_psn.to_string()),
        ("UNFINISHED", |c| c.next_psn.wrapping_sub(c.finished_psn).wrapping_sub(1).to_string()),
        ("LOST", |c| c.lost_packets.to_string()),
        ("IN_FLIGHT", |c| format!("{}/{}", bytes(c.peer_in_flight_bytes), bytes(c.window_bytes))),
        ("RTT", |c| nanoseconds(c.round_trip_ns)),
        ("REORDER", |c| nanoseconds(c.reorder_window_ns)),
        ("TIMEOUT", |c| nanoseconds(c.timeout_ns)),
        ("SILENT", |c| c.silent_rounds.to_string()),
        ("HEARD", |c| ago(c.heard_ago_ns)),
        ("PATH", |c| format!("{}/{}", c.path, c.paths)),
    ];
    let receiving: [Column<Target>; _] = [
        ("ID", |c| c.id.to_string()),
        ("RECEIVES FROM", |c| c.peer.to_string()),
        ("JOB", |c| c.job.to_string()),
        ("MODE", |c| if c.is_ordered { "rod" } else { "rud" }.into()),
        ("PHASE", |c| output::plain(&json!(c.phase))),
        ("CUMULATIVE_PSN", |c| c.cumulative_psn.to_string()),
        ("HIGHEST_PSN", |c| c.highest_psn.to_string()),
        ("OUT_OF_ORDER", |c| c.out_of_order.to_string()),
        ("PARTIAL", |c| c.partial_messages.to_string()),
        ("RESPONSES", |c| c.stored_responses.to_string()),
        ("HEARD", |c| ago(c.heard_ago_ns)),
        ("PATH", |c| c.path.to_string()),
    ];
    let tables = [table(&sending, &contexts.initiators), table(&receiving, &contexts.targets)];
    global.report(&json!(contexts), &tables.join(&String::new()))
}

fn ago(ns: u32) -> String {
    if ns == u32::MAX { ">4s".into() } else { nanoseconds(ns) }
}
