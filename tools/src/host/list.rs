//! `list`.

use anyhow::Result;
use serde_json::{Value, json};
use uenic::manage::{FirmwareState, Manager};
use uenic::{CardListing, host};

use crate::{Global, output};

const COLUMNS: [&str; 5] = ["address", "driver", "iommu_group", "numa_node", "persistent"];

/// Cards on the bus are never opened, since that would reset them.
pub fn run(global: &Global) -> Result<()> {
    host::check_name(&global.device)?;
    let cards: Vec<Value> = uenic::cards()?.iter().map(describe).collect();
    let named = describe_named(&global.device)?;
    let mut lines = Vec::new();
    if !cards.is_empty() {
        lines = table(&COLUMNS, &cards);
    } else if named.is_none() {
        output::note("this host has no card; -d sim and -d udp:IP work without one");
    }
    if named.is_some() {
        lines.extend(table(&["device", "backend", "firmware"], named.as_slice()));
    }
    global.report(&json!({ "cards": cards, "simulated": named }), &lines)
}

fn describe(card: &CardListing) -> Value {
    json!({
        "address": card.address,
        "driver": card.driver,
        "iommu_group": card.iommu_group,
        "numa_node": card.numa_node,
        "persistent": host::is_persistent(card),
    })
}

/// A simulated card is on no bus, so it is listed when `-d` names it.
fn describe_named(device: &str) -> Result<Option<Value>> {
    if !matches!(device.split(':').next(), Some("sim" | "vfio-user")) {
        return Ok(None);
    }
    let manager = Manager::open(device)?;
    let firmware = match manager.health()?.firmware_state() {
        FirmwareState::Running => "running",
        FirmwareState::Stopped => "stopped",
        FirmwareState::Missing => "missing",
        _ => "starting",
    };
    let backend = manager.backend().to_string();
    Ok(Some(json!({ "device": manager.name(), "backend": backend, "firmware": firmware })))
}

fn table(columns: &[&str], objects: &[Value]) -> Vec<String> {
    let row = |object: &Value| columns.iter().map(|&key| output::plain(&object[key])).collect();
    output::table(columns, &objects.iter().map(row).collect::<Vec<_>>())
}
