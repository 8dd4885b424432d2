//! The firmware's tables of delivery contexts and peers.

use std::net::{Ipv6Addr, SocketAddr};

use serde::Serialize;
use uenic_firmware_iface::admin::ReadTable;
use uenic_firmware_iface::inspect::{
    self as iface, InitiatorReport, NeighbourReport, Page, Table, TargetReport,
};
use zerocopy::FromBytes;
use zerocopy::little_endian::U16;

use crate::device::shared::refused;
use crate::manage::Manager;
use crate::{Error, Result};

/// Contexts and peers have 16-bit ids.
const MAX_ENTRIES: usize = 1 << 16;

/// Which messages a context carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lane {
    /// Operations of one packet, by RUD.
    Short,
    /// Longer sends and writes.
    Bulk,
    /// SRD's operations of one packet.
    Srd,
    /// Longer reads.
    Reads,
    /// One flow by ROD.
    Ordered,
    /// RUDI, for which the target has no context.
    Idempotent,
    /// UUD, the same.
    Datagrams,
    /// The data of a peer's reads.
    Return,
    /// One that only a newer firmware knows.
    Unknown,
}

/// Where a context is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// The target has not answered yet.
    Opening,
    /// It takes new messages.
    Open,
    /// It finishes what it has started.
    Quiescing,
    /// It repeats its Close Command.
    Closing,
    /// It has closed, and only turns late packets away.
    Retired,
    /// One that only a newer firmware knows.
    Unknown,
}

/// A device's delivery contexts.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Contexts {
    /// Those that it sends on.
    pub initiators: Vec<Initiator>,
    /// Those that its peers send on.
    pub targets: Vec<Target>,
}

/// Defines a report whose plain numbers have the names that the firmware gives them.
macro_rules! report {
    (
        $(#[$meta:meta])* $name:ident from $raw:ident: $source:ty {
            $($(#[$own_doc:meta])* $own:ident: $own_type:ty = $value:expr,)*
        }
        numbers { $($(#[$doc:meta])* $number:ident: $type:ty,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$own_doc])* pub $own: $own_type,)*
            $($(#[$doc])* pub $number: $type,)*
        }

        impl $name {
            fn new($raw: $source) -> Self {
                Self { $($own: $value,)* $($number: $raw.$number.get(),)* }
            }
        }
    };
}

report! {
    /// A context that this device sends on. Times stop at 2^32 - 1 ns.
    Initiator from raw: InitiatorReport {
        /// Where its packets go.
        peer: SocketAddr = socket(raw.ip, raw.port),
        /// Which messages it carries.
        lane: Lane = lane(raw.lane),
        /// Where it is in its life.
        phase: Phase = phase(raw.phase),
    }
    numbers {
        /// Our id for it, as in a [trace](super::TraceEvent::context).
        id: u16,
        /// The target's; zero until it answers.
        remote_id: u16,
        /// Its JobID.
        job: u32,
        /// The PSN of the next new packet.
        next_psn: u32,
        /// Every packet up to this one is finished.
        finished_psn: u32,
        /// How many PSNs the target allows beyond its cumulative ACK.
        window_psns: u32,
        /// What this context has in flight.
        in_flight_bytes: u32,
        /// What all contexts to the peer have.
        peer_in_flight_bytes: u32,
        /// The most that they may have.
        window_bytes: u32,
        /// The smoothed round trip; zero until one has been measured.
        round_trip_ns: u32,
        /// Its variation.
        variation_ns: u32,
        /// The shortest one seen.
        least_round_trip_ns: u32,
        /// How long an overtaken packet is given to turn up.
        reorder_window_ns: u32,
        /// How long a silence lasts before the oldest packet is sent again.
        timeout_ns: u32,
        /// How long ago the peer last made progress.
        heard_ago_ns: u32,
        /// Timeouts in a row.
        silent_rounds: u16,
        /// Packets that wait to be sent again.
        lost_packets: u16,
        /// The entropy value of the next packet.
        path: u16,
        /// How many values it sprays over.
        paths: u16,
    }
}

report! {
    /// A context that a peer sends on.
    Target from raw: TargetReport {
        /// Where its packets come from.
        peer: SocketAddr = socket(raw.ip, raw.port),
        /// It is ROD, not RUD.
        is_ordered: bool = raw.ordered != 0,
        /// Where it is in its life.
        phase: Phase = phase(raw.phase),
    }
    numbers {
        /// Our id for it.
        id: u16,
        /// The initiator's.
        remote_id: u16,
        /// The JobID of its latest request.
        job: u32,
        /// Everything up to this PSN has been acknowledged for good.
        cumulative_psn: u32,
        /// The highest PSN that has come.
        highest_psn: u32,
        /// How long ago its latest packet came; stops at 2^32 - 1.
        heard_ago_ns: u32,
        /// Packets that have come beyond a gap.
        out_of_order: u16,
        /// Messages of which only part has come.
        partial_messages: u16,
        /// Guaranteed responses that are not cleared yet.
        stored_responses: u16,
        /// The UDP source port of its latest packet.
        path: u16,
    }
}

report! {
    /// A peer that this device sends to.
    Neighbour from raw: NeighbourReport {
        /// Its address.
        peer: SocketAddr = socket(raw.ip, raw.port),
        /// Its link address, or its gateway's. `None` until that has answered, and where the
        /// kernel owns the link.
        mac: Option<[u8; 6]> = Some(raw.mac).filter(|&mac| mac != [0; 6]),
        /// It has answered a packet.
        has_answered: bool = raw.has_answered != 0,
        /// It is reached through the gateway.
        is_routed: bool = raw.is_routed != 0,
    }
    numbers {
        /// How many contexts are open to it.
        contexts: u16,
    }
}

pub(super) fn socket(ip: [u8; 16], port: U16) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(ip).to_canonical(), port.get())
}

fn lane(code: u8) -> Lane {
    match iface::Lane::from_code(code) {
        Some(iface::Lane::Short) => Lane::Short,
        Some(iface::Lane::Bulk) => Lane::Bulk,
        Some(iface::Lane::Srd) => Lane::Srd,
        Some(iface::Lane::Reads) => Lane::Reads,
        Some(iface::Lane::Ordered) => Lane::Ordered,
        Some(iface::Lane::Idempotent) => Lane::Idempotent,
        Some(iface::Lane::Datagrams) => Lane::Datagrams,
        Some(iface::Lane::Return) => Lane::Return,
        None => Lane::Unknown,
    }
}

fn phase(code: u8) -> Phase {
    match iface::Phase::from_code(code) {
        Some(iface::Phase::Opening) => Phase::Opening,
        Some(iface::Phase::Open) => Phase::Open,
        Some(iface::Phase::Quiescing) => Phase::Quiescing,
        Some(iface::Phase::Closing) => Phase::Closing,
        Some(iface::Phase::Retired) => Phase::Retired,
        None => Phase::Unknown,
    }
}

/// # Tables
///
/// They are read a page at a time while traffic goes on, and are empty with no application.
impl Manager {
    /// The delivery contexts, with their windows, timers and paths.
    pub fn contexts(&self) -> Result<Contexts> {
        Ok(Contexts {
            initiators: self.table(Table::Initiators, Initiator::new)?,
            targets: self.table(Table::Targets, Target::new)?,
        })
    }

    /// The peers that the application has an address handle or a context for.
    pub fn neighbours(&self) -> Result<Vec<Neighbour>> {
        self.table(Table::Neighbours, Neighbour::new)
    }

    fn table<Raw: FromBytes, T>(&self, table: Table, decode: fn(Raw) -> T) -> Result<Vec<T>> {
        if self.application().is_none() {
            return Ok(Vec::new());
        }
        read_pages(decode, |from| {
            let command = ReadTable { from: from.into(), table: table as u8, reserved: [0; 3] };
            let answer = self.ask(&command)?.map_err(refused::<ReadTable>)?;
            let (page, _) = Page::read_from_prefix(&answer.body).expect("it fits in a reply");
            Ok((page, answer.report))
        })
    }
}

fn read_pages<Raw: FromBytes, T>(
    decode: fn(Raw) -> T,
    mut read_page: impl FnMut(u32) -> Result<(Page, Vec<u8>)>,
) -> Result<Vec<T>> {
    let (mut entries, mut from) = (Vec::new(), 0);
    loop {
        let (page, bytes) = read_page(from)?;
        let (count, next) = (page.count.get() as usize, page.next.get());
        let reports = bytes.chunks_exact(size_of::<Raw>());
        let moves_on = next == 0 || from < next && next as usize <= MAX_ENTRIES;
        if count > reports.len() || entries.len() + count > MAX_ENTRIES || !moves_on {
            return Err(Error::DeviceFailed(format!(
                "asked for a table from entry {from} on, the firmware gave {count} entries and went on at {next}"
            )));
        }
        entries
            .extend(reports.take(count).flat_map(|raw| Raw::read_from_bytes(raw).ok()).map(decode));
        if next == 0 {
            return Ok(entries);
        }
        from = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_never_ends_or_overflows_its_page_is_an_error() {
        let read = |page: fn(u32) -> (u32, u32)| {
            read_pages(Neighbour::new, |from| {
                let (count, next) = page(from);
                Ok((Page { count: count.into(), next: next.into() }, vec![0; 2048]))
            })
        };
        assert_eq!(read(|from| (2, (from + 1) % 3)).unwrap().len(), 6);
        assert!(read(|_| (1, 1)).is_err());
        assert!(read(|_| (74, 0)).is_err());
        assert!(read(|from| (0, from + 1)).is_err());
        assert!(read(|from| (73, from + 1)).is_err());
    }
}
