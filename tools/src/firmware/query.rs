//! `fw query` and `fw verify`, and how the other commands show a card's state.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use uenic::update::{Choice, Firmware, Refusal, Role, Running, SecureBoot, SlotState, hex};

use super::image;
use crate::{Global, device, output};

pub const UNLOCKED: &str = "the card is unlocked: it boots any image, signed or not";
/// Enough of a hash to tell images apart by eye.
const SHORT_HASH: usize = 16;

pub fn query(global: &Global) -> Result<()> {
    let firmware = device::manage(global)?.firmware()?;
    let refused = firmware.refused_at_boot.iter();
    let fields = json!({
        "running": firmware.running.as_ref().map(running_fields),
        "locked": firmware.secure_boot.is_locked,
        "secure_boot": secure_boot_fields(&firmware.secure_boot),
        "board": firmware.board,
        "boot_reason": firmware.boot_reason.to_string(),
        "refused_at_boot": Value::from_iter(refused.map(|(slot, refusal)| {
            json!({ "slot": slot.to_string(), "reason": refusal.to_string() })
        })),
        "settings_ignored": firmware.were_settings_ignored,
        "slots": Value::from_iter(firmware.slots.iter().map(slot_fields)),
    });

    let mut lines =
        firmware.running.as_ref().map_or(vec!["running: no image".into()], running_lines);
    lines.push(format!("last boot: {}", firmware.boot_reason));
    for (slot, refusal) in &firmware.refused_at_boot {
        lines.push(format!("  slot {slot} was refused: {refusal}"));
    }
    if firmware.were_settings_ignored {
        lines.push("  the permanent settings were unreadable, and were ignored".into());
    }
    lines.push(format!("board: {}", firmware.board));
    lines.extend(secure_boot_lines(&firmware.secure_boot));
    lines.push(String::new());
    lines.extend(slot_table(&firmware));
    global.report(&fields, &lines)
}

pub fn verify(global: &Global, path: Option<&Path>) -> Result<()> {
    let wanted = path.map(image::load).transpose()?.map(|(_, info)| info);
    let firmware = device::manage(global)?.firmware()?;
    let mut faults = firmware.faults();
    let holds = |state: &&SlotState| wanted.is_some() && state.image == wanted;
    let holder = firmware.slots.iter().filter(holds).min_by_key(|state| state.refusal.is_some());
    let mut lines = slot_table(&firmware);
    match (path.map(Path::display), holder) {
        (None, _) => {}
        (Some(path), None) => faults.push(format!("no slot holds {path}")),
        (Some(path), Some(SlotState { slot, refusal: None, .. })) => {
            lines.push(format!("slot {slot} holds {path}"));
        }
        (Some(path), Some(SlotState { slot, refusal: Some(refusal), .. })) => {
            faults.push(format!("slot {slot} holds {path}, but would not boot it: {refusal}"));
        }
    }
    lines.extend((!firmware.secure_boot.is_locked).then(|| UNLOCKED.into()));
    let fields = json!({
        "ok": faults.is_empty(),
        "faults": faults,
        "locked": firmware.secure_boot.is_locked,
        "slots": Value::from_iter(firmware.slots.iter().map(slot_fields)),
    });
    // A reader that has left must not turn a failure into success.
    let reported = global.report(&fields, &lines);
    let Some((last, others)) = faults.split_last() else { return reported };
    others.iter().for_each(output::note);
    bail!("{last}")
}

pub fn running_fields(running: &Running) -> Value {
    json!({
        "slot": running.slot.to_string(),
        "version": running.version.to_string(),
        "sha256": hex(&running.sha256),
        "signed": running.is_signed,
        "security_counter": running.security_counter,
        "confirmed": running.choice == Choice::Confirmed,
        "on_trial": running.trial_left.is_some(),
        "trial_left_ms": running.trial_left.map(|left| left.as_millis() as u64),
        "stopped": running.is_stopped,
    })
}

pub fn running_lines(running: &Running) -> Vec<String> {
    let standing = match (running.trial_left, running.choice) {
        (Some(left), _) => format!(", on trial for another {:.1} s", left.as_secs_f64()),
        (None, Choice::Recovery) => String::new(),
        (None, choice) => format!(", {choice}"),
    };
    let stopped = if running.is_stopped { "; it has stopped, see `uenic health`" } else { "" };
    vec![
        format!("running: {running}{standing}{stopped}"),
        format!("  sha256: {}", hex(&running.sha256)),
    ]
}

pub fn secure_boot_fields(card: &SecureBoot) -> Value {
    json!({
        "locked": card.is_locked,
        "security_counter": card.counter,
        "raises_left": card.raises_left,
        "key_digest": card.key.as_ref().map(hex),
        "key_retired": card.is_key_retired,
        "spare_key_digest": card.spare.as_ref().map(hex),
    })
}

pub fn secure_boot_lines(card: &SecureBoot) -> Vec<String> {
    let state = if card.is_locked { "locked" } else { UNLOCKED };
    let mut lines = vec![format!("secure boot: {state}")];
    // An unlocked card has some of these after a lock that was cut short.
    let retired = if card.is_key_retired { " (retired)" } else { "" };
    lines.extend(card.key.map(|key| format!("  key: {}{retired}", hex(&key))));
    if card.is_locked || card.key.is_some() {
        lines.push(format!("  spare key: {}", card.spare.as_ref().map_or("none".into(), hex)));
        lines.push(format!(
            "  security counter: {}, and can rise {} more times",
            card.counter, card.raises_left
        ));
    }
    lines
}

fn role_name(role: Role) -> String {
    format!("{role:?}").to_lowercase()
}

fn slot_fields(state: &SlotState) -> Value {
    json!({
        "slot": state.slot.to_string(),
        "role": state.role.map(role_name),
        "bootable": state.refusal.is_none(),
        "refusal": state.refusal.map(Refusal::description),
        "image": state.image.as_ref().map(image::fields),
    })
}

fn slot_table(firmware: &Firmware) -> Vec<String> {
    let row = |state: &SlotState| {
        let image = match &state.image {
            Some(image) => [
                image.version.to_string(),
                image.security_counter.to_string(),
                if image.signer.is_some() { "yes" } else { "no" }.into(),
                hex(&image.sha256)[..SHORT_HASH].into(),
            ],
            None => ["-"; 4].map(String::from),
        };
        let place = [state.slot.to_string(), state.role.map_or("-".into(), role_name)];
        let boots = state.refusal.map_or("yes".into(), |refusal| format!("no: {refusal}"));
        place.into_iter().chain(image).chain([boots]).collect()
    };
    let rows: Vec<_> = firmware.slots.iter().map(row).collect();
    output::table(&["SLOT", "ROLE", "VERSION", "COUNTER", "SIGNED", "SHA256", "BOOTS"], &rows)
}
