//! A packet on one line, for a person: codes by name, offsets as PSNs, and no field that is idle.

use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;

use super::datagram::Route;
use super::fields::Fields;
use super::headers::Headers;
use super::names::{self, Names};
use super::packet::{Crc, Packet};

const ECN_CONGESTION: u8 = 3;

impl Display for Route {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { source, destination, entropy, .. } = *self;
        match self.port {
            Some(port) => {
                let (from, to) =
                    (SocketAddr::new(source, entropy), SocketAddr::new(destination, port));
                write!(f, "{from} > {to}")?;
            }
            None => write!(f, "{source} > {destination} entropy={entropy}")?,
        }
        self.vlans.iter().try_for_each(|vlan| write!(f, " vlan={vlan}"))?;
        if self.dscp != 0 {
            write!(f, " dscp={}", self.dscp)?;
        }
        f.write_str(if self.ecn == ECN_CONGESTION { " CE" } else { "" })
    }
}

impl Display for Packet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Headers { tss, pds, ses, sync, rendezvous, atomic } = &self.headers;
        write!(f, "{}", self.route)?;
        if !tss.is_empty() {
            f.write_str(" TSS")?;
            tss.iter().skip(1).try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        }
        write_header(f, pds)?;
        if !ses.is_empty() {
            f.write_str(" |")?;
        }
        [ses, sync, rendezvous, atomic]
            .into_iter()
            .try_for_each(|header| write_header(f, header))?;
        if let Some(bytes @ 1..) = self.bytes_left_over {
            write!(f, " | {bytes} bytes")?;
        }
        f.write_str(if self.crc == Crc::Trimmed { " | trimmed" } else { "" })
    }
}

fn write_header(f: &mut Formatter<'_>, header: &Fields) -> fmt::Result {
    // The codes come first, since they say what the rest is.
    for (name, value) in header.iter() {
        if let Some(names) = names_of(header, name) {
            match names::name(names, value as u8) {
                Some(called) => write!(f, " {called}")?,
                None => write!(f, " {name}={value:#04x}")?,
            }
        }
    }
    let mut others = header.iter().filter(|(name, _)| names_of(header, name).is_none());
    others.try_for_each(|(name, value)| write_field(f, header, name, value))
}

fn names_of(header: &Fields, field: &str) -> Option<&'static Names> {
    Some(match field {
        "type" => names::PDS_TYPES,
        "ctl_type" => names::CONTROL_TYPES,
        "nack_code" => names::NACK_CODES,
        "opcode" if header.get("list").is_some() => names::RESPONSES,
        "opcode" => names::REQUESTS,
        "return_code" => names::RETURN_CODES,
        "atomic_opcode" => names::ATOMIC_OPERATIONS,
        "datatype" => names::DATATYPES,
        _ => return None,
    })
}

fn write_field(f: &mut Formatter<'_>, header: &Fields, name: &str, value: u128) -> fmt::Result {
    let mut offset_from = |base: &str, label: &str, offset: i32| match header.get(base) {
        Some(psn) => write!(f, " {label}={}", (psn as u32).wrapping_add_signed(offset)),
        None => Ok(()),
    };
    let signed = i32::from(value as i16);
    match name {
        "next_hdr" => Ok(()),
        "clear_psn_offset" => offset_from("psn", "clear_psn", signed),
        "psn_offset" => offset_from("psn", "start_psn", -signed),
        "ack_psn_offset" => offset_from("cack_psn", "ack_psn", signed),
        "sack_psn_offset" if header.get("sack_bitmap") == Some(0) => Ok(()),
        "sack_psn_offset" => offset_from("cack_psn", "sack_psn", signed),
        // These say something even when they are zero.
        "psn" | "cack_psn" | "nack_psn" | "pkt_id" | "spdcid" | "pid_on_fep" | "resource_index"
        | "request_length" | "modified_length" => write!(f, " {name}={value}"),
        _ if value == 0 => Ok(()),
        "retx" | "ar" | "syn" | "m" | "p" | "nt" | "isrod" | "rc" | "dc" | "ie" | "rel" | "hd"
        | "eom" | "som" => write!(f, " {name}"),
        "req" => write!(f, " req={}", names::name(names::WISHES, value as u8).unwrap_or("3")),
        "sack_bitmap" | "cc_state" | "ccx_state" | "nccx_state" | "initiator" | "match_bits"
        | "header_data" | "buffer_offset" | "initiator_token" | "target_token" | "read_offset"
        | "read_memory_key" | "sem_ctrl" | "compare" | "swap" => write!(f, " {name}={value:#x}"),
        _ => write!(f, " {name}={value}"),
    }
}
