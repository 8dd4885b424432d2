//! `bind` and `unbind`.

use std::process::Command;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use uenic::host::{self, BindOptions, Binding, UnbindOptions};

use crate::Global;

#[derive(Args)]
pub struct BindArgs {
    /// Bind it again at every boot, by a udev rule that `unbind` removes
    #[arg(long)]
    persist: bool,
    /// Let this user, by name or id, open the card
    #[arg(long, value_name = "NAME", value_parser = user_id)]
    user: Option<u32>,
    /// Take a device that is no uenic card. One that carries routes or is in use is still refused
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct UnbindArgs {
    /// Take a device that is no uenic card, and leave it with no driver if its former one fails
    #[arg(long)]
    force: bool,
}

pub fn user_id(user: &str) -> Result<u32, String> {
    let id = user.parse().ok().or_else(|| {
        // Unlike getpwnam, this finds a directory service's users from a static build too.
        let output = Command::new("id").args(["-u", "--", user]).output().ok()?;
        String::from_utf8(output.stdout).ok()?.trim().parse().ok()
    });
    // To chown, all ones means "leave the owner as it is".
    id.filter(|&id| id != u32::MAX && !user.is_empty())
        .ok_or_else(|| "there is no such user; give a login name, or a numeric id".into())
}

pub fn bind(global: &Global, args: &BindArgs) -> Result<()> {
    let mut options = BindOptions::default().persist(args.persist).force(args.force);
    if let Some(user) = args.user {
        options = options.owner(user);
    }
    let binding = host::bind(&global.device, &options)?;
    let lasts = if binding.persistent { "also after a reboot" } else { "until the next boot" };
    let mut lines = vec![format!("{}, {lasts}", describe(&binding))];
    if let Some((node, owner)) = binding.node.as_ref().zip(binding.owner) {
        lines.push(format!("{} belongs to user {owner}", node.display()));
    }
    report(global, &binding, &lines)
}

pub fn unbind(global: &Global, args: &UnbindArgs) -> Result<()> {
    let binding = host::unbind(&global.device, &UnbindOptions::default().force(args.force))?;
    report(global, &binding, &[describe(&binding)])
}

fn describe(Binding { address, driver, previous_driver, .. }: &Binding) -> String {
    let [now, before] =
        [driver, previous_driver].map(|name| name.as_deref().unwrap_or("no driver"));
    if driver == previous_driver {
        format!("{address} stays with {now}")
    } else {
        format!("{address} went from {before} to {now}")
    }
}

fn report(global: &Global, binding: &Binding, lines: &[String]) -> Result<()> {
    let fields = json!({
        "address": binding.address,
        "driver": binding.driver,
        "previous_driver": binding.previous_driver,
        "persistent": binding.persistent,
        "node": binding.node,
        "owner": binding.owner,
    });
    global.report(&fields, lines)
}
