//! `trace`: each data packet's sends, ACKs and resends, as they happen.

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use uenic::inspect::{Step, TraceEvent};

use super::follow::{Until, follow};
use super::spell::{bytes, nanoseconds, time_of_day};
use crate::{Global, device, output};

#[derive(Args)]
pub struct TraceArgs {
    /// Show only resends and NACKs
    #[arg(long)]
    resends: bool,
    /// Show only packets to this IP, or IP:PORT
    #[arg(long, value_name = "IP", value_parser = peer)]
    peer: Option<(IpAddr, Option<u16>)>,
    #[command(flatten)]
    until: Until,
}

fn peer(text: &str) -> Result<(IpAddr, Option<u16>), String> {
    (text.parse().map(|peer: SocketAddr| (peer.ip(), Some(peer.port()))))
        .or_else(|_| text.parse().map(|ip| (ip, None)))
        .map_err(|_| "write the peer as IP or IP:PORT, such as 192.0.2.2".into())
}

impl TraceArgs {
    fn wants(&self, event: &TraceEvent) -> bool {
        let is_its_peer = |(ip, port): (IpAddr, Option<u16>)| {
            event.peer.ip() == ip && port.is_none_or(|port| port == event.peer.port())
        };
        (!self.resends || matches!(event.step, Step::Resent { .. } | Step::Nacked { .. }))
            && self.peer.is_none_or(is_its_peer)
    }
}

pub fn run(global: &Global, args: &TraceArgs) -> Result<()> {
    let manager = device::manage(global)?;
    let mut tap = manager.trace()?;
    let render =
        |event: &TraceEvent| if global.json { describe(event).to_string() } else { line(event) };
    let print =
        |events: &[TraceEvent]| output::print(Vec::from_iter(events.iter().map(render)).join("\n"));
    let shown = follow(&manager.name(), &mut tap, &args.until, |event| args.wants(event), print)?;
    output::note(format_args!("{shown} records shown, {} dropped", tap.dropped()));
    Ok(())
}

fn verb(step: Step) -> &'static str {
    match step {
        Step::Sent => "send",
        Step::Resent { .. } => "resend",
        Step::Acked => "ack",
        Step::Nacked { .. } => "nack",
        _ => "unknown",
    }
}

fn line(event: &TraceEvent) -> String {
    let TraceEvent { peer, context, psn, path, silent_rounds, .. } = event;
    let age = nanoseconds(event.age_ns);
    let details = match event.step {
        Step::Sent => format!("path={path}"),
        Step::Resent { reason, former_path } => format!(
            "reason={reason} path={former_path}->{path} age={age} reorder_window={} silent_rounds={silent_rounds}",
            nanoseconds(event.reorder_window_ns)
        ),
        Step::Nacked { code } => format!("code={code:#04x} path={path} age={age}"),
        _ => format!("path={path} age={age}"),
    };
    format!(
        "{} {:<6} peer={peer} context={context} psn={psn} {details} rtt={} timeout={} in_flight={}/{}",
        time_of_day(event.time),
        verb(event.step),
        nanoseconds(event.round_trip_ns),
        nanoseconds(event.timeout_ns),
        bytes(event.in_flight_bytes),
        bytes(event.window_bytes),
    )
}

fn describe(event: &TraceEvent) -> Value {
    let since_epoch = event.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let mut fields = json!({
        "time_ns": u64::try_from(since_epoch.as_nanos()).unwrap_or(u64::MAX),
        "step": verb(event.step),
        "peer": event.peer,
        "context": event.context,
        "psn": event.psn,
        "path": event.path,
        "age_ns": event.age_ns,
        "round_trip_ns": event.round_trip_ns,
        "reorder_window_ns": event.reorder_window_ns,
        "timeout_ns": event.timeout_ns,
        "silent_rounds": event.silent_rounds,
        "in_flight_bytes": event.in_flight_bytes,
        "window_bytes": event.window_bytes,
    });
    match event.step {
        Step::Resent { reason, former_path } => {
            fields["reason"] = reason.to_string().into();
            fields["former_path"] = former_path.into();
        }
        Step::Nacked { code } => fields["code"] = code.into(),
        _ => {}
    }
    fields
}
