//! `fw`: the steps of an update.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use serde_json::json;
use uenic::update::{Activation, Confirmation, FlashPlan, Running, Slot, hex};

use super::query::{self, UNLOCKED, running_fields, running_lines, secure_boot_fields};
use super::{image, keys};
use crate::{Global, device, interrupt, output, units};

#[derive(Subcommand)]
pub enum Command {
    /// Show what runs, what each slot holds, and whether the card is locked
    Query,
    /// Write an image beside the running one, which is not disturbed
    Flash {
        /// The image
        image: PathBuf,
    },
    /// Read the flash back, and fail if an image in it is damaged
    Verify {
        /// Also fail unless a slot holds this image
        image: Option<PathBuf>,
    },
    /// Boot the flashed image on trial; unless confirmed in time, the old one returns
    ///
    /// The traffic of an application that has the card open pauses meanwhile, and loses no message.
    Activate {
        /// How long the trial lasts, as in 90s, 10m or 2h [default: the card's parameter]
        #[arg(long, value_name = "TIME", value_parser = units::positive_duration)]
        deadline: Option<Duration>,
        /// Boot this slot instead
        #[arg(long, ignore_case = true)]
        slot: Option<SlotName>,
        /// Go on even if a peer will not close, which puts the messages in flight in doubt
        #[arg(long)]
        force: bool,
    },
    /// Keep the image on trial
    Confirm,
    /// End a trial, or else go back to the image that was confirmed before
    Rollback {
        /// Go on even if a peer will not close, which puts the messages in flight in doubt
        #[arg(long)]
        force: bool,
    },
    /// Have the card refuse, for good, unsigned and downgraded images
    Lock {
        /// The public key that signed the running image
        #[arg(value_name = "KEY.pub")]
        key: PathBuf,
        /// A second key, which can later replace the first
        #[arg(long, value_name = "SPARE.pub")]
        spare: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SlotName {
    A,
    B,
    Recovery,
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Query => query::query(global),
        Command::Flash { image } => flash(global, image),
        Command::Verify { image } => query::verify(global, image.as_deref()),
        &Command::Activate { deadline, slot, force } => {
            let how = Activation::default().force(force);
            let how = deadline.map_or(how, |deadline| how.deadline(deadline));
            let how = match slot {
                Some(SlotName::A) => how.slot(Slot::A),
                Some(SlotName::B) => how.slot(Slot::B),
                Some(SlotName::Recovery) => how.slot(Slot::Recovery),
                None => how,
            };
            report_boot(global, &device::manage(global)?.activate(&how)?)
        }
        Command::Confirm => confirm(global),
        &Command::Rollback { force } => {
            report_boot(global, &device::manage(global)?.roll_back(force)?)
        }
        Command::Lock { key, spare } => lock(global, key, spare.as_deref()),
    }
}

fn flash(global: &Global, path: &Path) -> Result<()> {
    let (bytes, info) = image::load(path)?;
    let card = device::manage(global)?;
    if !global.yes {
        let FlashPlan { slot, replaces, .. } = card.plan_flash(&bytes)?;
        let over = replaces.map_or(String::new(), |old| format!(", over version {}", old.version));
        let version = info.version;
        global.confirm(&format!(
            "Write version {version} to slot {slot} of {}{over}?",
            card.name()
        ))?;
    }
    let bar = output::progress_bar(Some(info.bytes as u64));
    let FlashPlan { slot, secure_boot, .. } = card.flash(&bytes, |progress| {
        bar.set_position(progress.done_bytes as u64);
        if interrupt::requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    drop(bar);

    if !secure_boot.is_locked {
        output::note(UNLOCKED);
    } else if info.security_counter > secure_boot.counter && secure_boot.raises_left == 0 {
        output::note(format_args!(
            "the card's security counter has used all its raises, and will stay at {}",
            secure_boot.counter
        ));
    }
    if info.next_key.zip(secure_boot.spare).is_some_and(|(next, spare)| next != spare) {
        output::note("the card has a spare key already, and will not take this image's next key");
    }
    let fields = json!({
        "slot": slot.to_string(),
        "image": image::fields(&info),
        "locked": secure_boot.is_locked,
    });
    let version = info.version;
    global.report(
        &fields,
        &[format!("wrote version {version} to slot {slot}; `uenic fw activate` tries it")],
    )
}

fn report_boot(global: &Global, running: &Running) -> Result<()> {
    let mut lines = running_lines(running);
    lines.extend(running.trial_left.map(|_| "`uenic fw confirm` keeps it".into()));
    global.report(&json!({ "running": running_fields(running) }), &lines)
}

fn confirm(global: &Global) -> Result<()> {
    let Confirmation { running, was_on_trial, before, after, is_spare_due, .. } =
        device::manage(global)?.confirm()?;
    let mut lines = vec![match was_on_trial {
        true => format!("confirmed {running}"),
        false => format!("{running} is confirmed already"),
    }];
    if after.counter > before.counter {
        let (counter, left) = (after.counter, after.raises_left);
        lines.push(format!(
            "the security counter rose to {counter}, and can rise {left} more times"
        ));
    } else if after.is_locked && running.security_counter > after.counter {
        lines.push(format!(
            "the security counter has no raise left, and stays at {}",
            after.counter
        ));
    }
    if after.is_key_retired && !before.is_key_retired {
        lines.push("the spare key has replaced the first, which is retired".into());
    }
    if let Some(spare) = after.spare.filter(|_| before.spare.is_none()) {
        lines.push(format!("the spare key is now {}", hex(&spare)));
    }
    if is_spare_due {
        lines.push("the card takes the image's next key as its spare when it next boots".into());
    }
    let fields = json!({
        "running": running_fields(&running),
        "was_on_trial": was_on_trial,
        "secure_boot": secure_boot_fields(&after),
    });
    global.report(&fields, &lines)
}

fn lock(global: &Global, key: &Path, spare: Option<&Path>) -> Result<()> {
    let (key, spare) = (keys::read_public(key)?, spare.map(keys::read_public).transpose()?);
    let card = device::manage(global)?;
    if let Some(planned) = card.plan_lock(&key, spare.as_ref())? {
        if planned.spare.is_none() {
            output::note("with no --spare, a lost key means that the card can never be updated");
        }
        let digest = hex(&key.digest());
        global.confirm(&format!(
            "Lock {} to the key {digest}? This cannot be undone.",
            card.name()
        ))?;
    }
    interrupt::check()?;
    let locked = card.lock(&key, spare.as_ref())?;
    global.report(&secure_boot_fields(&locked), &query::secure_boot_lines(&locked))
}
