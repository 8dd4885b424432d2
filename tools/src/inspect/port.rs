//! `port`: the link, its addresses and its neighbours.

use std::net::IpAddr;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use uenic::Port;
use uenic::inspect::{Neighbour, PortChange};
use uenic::manage::Manager;

use super::{LifetimeArgs, spell};
use crate::{Global, device, output, units};

#[derive(Subcommand)]
pub enum PortCommand {
    /// Show the link, its addresses and its neighbours
    Show,
    /// Change a card's addresses, VLAN or link MTU, until it loses power
    Set {
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        lifetime: LifetimeArgs,
    },
    /// Remove the port's permanent settings; the present ones last until the card loses power
    Forget,
}

#[derive(Args)]
#[group(required = true)]
pub struct Changes {
    /// The address and prefix, such as 192.0.2.7/24 or 2001:db8::7/64; without a prefix, the
    /// present one stays. The port speaks only that version of IP
    #[arg(long, value_name = "CIDR", value_parser = cidr)]
    ip: Option<(IpAddr, Option<u8>)>,
    /// The router for addresses outside the subnet, or `none`
    #[arg(long, value_name = "IP", value_parser = gateway)]
    gateway: Option<OrNone<IpAddr>>,
    /// The VLAN to tag frames with, from 1 to 4094, or `none`
    #[arg(long, value_name = "N", value_parser = vlan)]
    vlan: Option<OrNone<u16>>,
    /// The Ethernet address, such as 02:00:00:00:00:07
    #[arg(long, value_name = "MAC", value_parser = mac)]
    mac: Option<[u8; 6]>,
    /// The longest IP packet that the link carries
    #[arg(long, value_name = "SIZE", value_parser = link_mtu)]
    mtu: Option<u16>,
}

/// Under another name, since clap reads a nested `Option` as a flag whose value may be left out.
type OrNone<T> = Option<T>;

fn cidr(text: &str) -> Result<(IpAddr, Option<u8>), String> {
    let parse = || match text.split_once('/') {
        Some((ip, prefix_len)) => Some((ip.parse().ok()?, Some(prefix_len.parse().ok()?))),
        None => Some((text.parse().ok()?, None)),
    };
    parse()
        .ok_or_else(|| "write an address and its prefix as 192.0.2.7/24 or 2001:db8::7/64".into())
}

fn gateway(text: &str) -> Result<Option<IpAddr>, String> {
    match text.parse::<IpAddr>() {
        Ok(ip) => Ok(Some(ip).filter(|ip| !ip.is_unspecified())),
        Err(_) if text.eq_ignore_ascii_case("none") => Ok(None),
        Err(_) => Err("write a gateway as 192.0.2.254 or fe80::1, or none".into()),
    }
}

fn vlan(text: &str) -> Result<Option<u16>, String> {
    match text.parse() {
        Ok(id) => Ok(Some(id).filter(|&id| id != 0)),
        Err(_) if text.eq_ignore_ascii_case("none") => Ok(None),
        Err(_) => Err("write a VLAN as a number from 1 to 4094, or none".into()),
    }
}

fn mac(text: &str) -> Result<[u8; 6], String> {
    let octet = |digits: &str| {
        let is_hex_pair = digits.len() == 2 && digits.bytes().all(|d| d.is_ascii_hexdigit());
        u8::from_str_radix(digits, 16).ok().filter(|_| is_hex_pair)
    };
    let octets: Option<Vec<u8>> = text.split([':', '-']).map(octet).collect();
    octets
        .and_then(|octets| octets.try_into().ok())
        .ok_or_else(|| "write a MAC address as 02:00:00:00:00:07".into())
}

fn link_mtu(text: &str) -> Result<u16, String> {
    units::size_up_to::<{ u16::MAX as usize }>(text).map(|bytes| bytes as u16)
}

pub fn run(global: &Global, command: &PortCommand) -> Result<()> {
    let manager = device::manage(global)?;
    match command {
        PortCommand::Show => {}
        PortCommand::Set { changes, lifetime } => {
            let mut change = PortChange::default();
            change.ip = changes.ip.map(|(ip, _)| ip);
            change.prefix_len = changes.ip.and_then(|(_, prefix_len)| prefix_len);
            (change.gateway, change.vlan) = (changes.gateway, changes.vlan);
            (change.mac, change.mtu) = (changes.mac, changes.mtu);
            manager.change_port(&change, lifetime.get())?;
        }
        PortCommand::Forget => manager.forget_permanent_port()?,
    }
    show(global, &manager)
}

fn show(global: &Global, manager: &Manager) -> Result<()> {
    let (permanent, neighbours) = (manager.permanent_port(), manager.neighbours());
    // The registers can be read when the flash is busy, and when the firmware is dead. They come
    // last, so that a card that has gone meanwhile gives an error.
    let (port, drops) = (manager.port()?, manager.port_drops()?);
    let permanent = permanent.unwrap_or_else(|error| {
        output::note(format_args!("could not read the permanent settings: {error}"));
        None
    });
    let neighbours = neighbours.unwrap_or_else(|error| {
        output::note(format_args!("could not read the neighbours: {error}"));
        Vec::new()
    });

    let mut fields = settings(&port);
    fields["udp_port"] = port.udp_port.into();
    fields["link_up"] = port.link_up.into();
    fields["speed_mbps"] = port.speed_mbps.into();
    fields["overruns"] = drops.map(|drops| drops.overruns).into();
    fields["discards"] = drops.map(|drops| drops.discards).into();
    let mut lines = output::lines_of(&fields, "");

    fields["permanent"] = permanent.as_ref().map(settings).into();
    if permanent.is_some() {
        lines.push("after a power cycle:".into());
        lines.extend(output::lines_of(&fields["permanent"], "  "));
    }

    let neighbours: Vec<Value> = neighbours.iter().map(describe).collect();
    if !neighbours.is_empty() {
        let keys = ["peer", "mac", "is_routed", "has_answered", "contexts"];
        let row = |neighbour: &Value| keys.map(|key| output::plain(&neighbour[key])).to_vec();
        let rows: Vec<_> = neighbours.iter().map(row).collect();
        lines.push(String::new());
        lines.extend(output::table(&["NEIGHBOUR", "MAC", "ROUTED", "ANSWERED", "CONTEXTS"], &rows));
    }
    fields["neighbours"] = neighbours.into();
    global.report(&fields, &lines)
}

fn settings(port: &Port) -> Value {
    json!({
        "ip": port.ip,
        "prefix_len": port.prefix_len,
        "gateway": port.gateway,
        "vlan": port.vlan,
        "mac": port.mac.map(spell::mac),
        "mtu": port.mtu,
    })
}

fn describe(neighbour: &Neighbour) -> Value {
    let mut fields = json!(neighbour);
    fields["mac"] = neighbour.mac.map(spell::mac).into();
    fields
}
