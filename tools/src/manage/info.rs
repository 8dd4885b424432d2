//! `info`.

use anyhow::Result;
use serde_json::{Value, json};
use uenic::manage::{FirmwareState, Health};
use uenic_boot::Otp;
use uenic_regs::{Bus, Readable, Registers, control, otp_words};

use super::health;
use crate::device::{self, DeviceArgs};
use crate::{Global, output};

pub fn run(global: &Global, args: &DeviceArgs) -> Result<()> {
    let manager = device::manage_with(global, &args.options())?;
    let health = manager.health()?;
    let state = health.firmware_state();
    // A card without firmware has no transport to describe, but is still a card.
    let has_transport = state == FirmwareState::Running || manager.application().is_some();
    let info = has_transport.then(|| manager.info()).transpose()?;
    let info = info.as_ref();
    let mut fields = json!({
        "device": manager.name(),
        "backend": manager.backend().to_string(),
        "offload": info.is_some_and(|info| info.offload),
        "fallback_reason": info.map(|info| &info.fallback_reason),
        "owner": health::owner(&manager),
        "job": info.map(|info| info.job),
        "payload_mtu": info.map(|info| info.payload_mtu),
        "max_endpoints": info.map(|info| info.max_endpoints),
        "max_completion_queues": info.map(|info| info.max_completion_queues),
        "max_regions": info.map(|info| info.max_regions),
        "max_address_handles": info.map(|info| info.max_address_handles),
        "max_contexts": info.map(|info| info.max_contexts),
    });
    if let (true, Value::Object(fields), Value::Object(card)) =
        (health.is_card(), &mut fields, card(&health))
    {
        fields.extend(card);
    }
    info.iter().flat_map(|info| &info.hindrances).for_each(output::note);
    if state != FirmwareState::Running {
        output::note("the card's firmware is not running; `uenic health` says why");
    }
    global.report(&fields, &output::lines_of(&fields, ""))
}

fn card(health: &Health) -> Value {
    let regs = Registers::new(health);
    let otp = Otp(std::array::from_fn(|word| health.read32(otp_words::OFFSET + 4 * word as u32)));
    let interface = regs.control().interface().extract();
    let interface = (health.firmware_state() == FirmwareState::Running).then(|| {
        let [major, minor] =
            [control::INTERFACE::MAJOR, control::INTERFACE::MINOR].map(|part| interface.read(part));
        format!("{major}.{minor}")
    });
    json!({
        "board": regs.identity().board().get(),
        "hardware_build": format!("{:08x}", regs.identity().build().get()),
        "memory_bytes": regs.identity().memory().get(),
        "flash_bytes": regs.flash().size().get(),
        "firmware": health::firmware(health),
        "interface": interface,
        "locked": otp.is_locked(),
        "security_counter": otp.counter(),
    })
}
