//! Finding and inspecting a device: `port` and `stats`.

use std::net::IpAddr;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use uenic::{Options, Port};

use crate::device;
use crate::output::lines_of;
use crate::{Global, output, units};

#[derive(Subcommand)]
pub enum PortCommand {
    /// Show the link and its addresses
    Show,
    /// Change a card's addresses or link MTU, until it loses power
    Set(PortChanges),
}

#[derive(Args)]
#[group(required = true)]
pub struct PortChanges {
    /// The address and prefix, such as 192.0.2.7/24; without a prefix, the present one stays
    #[arg(long, value_name = "CIDR", value_parser = cidr)]
    ip: Option<(IpAddr, Option<u8>)>,
    /// The Ethernet address, such as 02:00:00:00:00:07
    #[arg(long, value_name = "M", value_parser = mac)]
    mac: Option<[u8; 6]>,
    /// The longest IP packet that the link carries
    #[arg(long, value_name = "N", value_parser = link_mtu)]
    mtu: Option<u16>,
}

fn cidr(text: &str) -> Result<(IpAddr, Option<u8>), String> {
    let parse = || match text.split_once('/') {
        Some((ip, prefix_len)) => Some((ip.parse().ok()?, Some(prefix_len.parse().ok()?))),
        None => Some((text.parse().ok()?, None)),
    };
    parse().ok_or_else(|| "write an address and its prefix as 192.0.2.7/24".into())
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

pub fn port(global: &Global, command: &PortCommand) -> Result<()> {
    let device = device::open(global, &Options::default())?;
    if let PortCommand::Set(changes) = command {
        let mut port = device.port()?;
        if let Some((ip, prefix_len)) = changes.ip {
            (port.ip, port.prefix_len) = (ip, prefix_len.unwrap_or(port.prefix_len));
        }
        port.mac = changes.mac.or(port.mac);
        port.mtu = changes.mtu.unwrap_or(port.mtu);
        device.set_port(&port)?;
    }
    let Port { ip, prefix_len, mac, mtu, udp_port, link_up, speed_mbps, .. } = device.port()?;
    let fields = json!({
        "ip": ip.to_string(),
        "prefix_len": prefix_len,
        "mac": mac.map(|mac| mac.map(|octet| format!("{octet:02x}")).join(":")),
        "mtu": mtu,
        "udp_port": udp_port,
        "link_up": link_up,
        "speed_mbps": speed_mbps,
    });
    global.report(&fields, &lines_of(&fields, ""))
}

pub fn stats(global: &Global) -> Result<()> {
    let device = device::open(global, &Options::default())?;
    let counters = device.counters()?.iter().chain(device.host_counters().iter());
    let fields = Value::Object(output::fields(counters));
    global.report(&fields, &[vec!["NIC statistics:".into()], lines_of(&fields, "     ")].concat())
}
