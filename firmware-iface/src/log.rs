//! The event ring in [retained memory](crate::retained).
//!
//! It starts with the number of records ever written. The last [`RECORDS`] of them follow, from
//! [`RECORDS_OFFSET`] on: record `n` is in slot `n % RECORDS`. A record is a code and four numbers,
//! so the card formats nothing, and holds no text.

use crate::retained::{self, LOG_OFFSET, Memory};

/// How many records the ring holds.
pub const RECORDS: usize = 128;
/// Where its slots start in retained memory.
pub const RECORDS_OFFSET: usize = retained::BYTES - RECORDS * 4 * RECORD_WORDS;

const RECORD_WORDS: usize = 8;

/// How to show an event's argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// In decimal.
    Number,
    /// In hexadecimal.
    Hex,
    /// As an IPv4 address, from a big-endian number.
    Ipv4,
    /// As the last 96 bits of an IPv6 address: this argument and the next two, big-endian numbers.
    Ipv6End,
    /// As a flash slot, numbered as in the `boot.STATE` register.
    Slot,
    /// As the `REASON` of the `boot.CAUSE` register.
    BootReason,
    /// As the boot ROM's reason for refusing an image.
    Refusal,
    /// As an image's version: 8 bits of major, 8 of minor and 16 of revision.
    Version,
    /// As a [`Status`](crate::Status).
    Status,
    /// As an admin [`Opcode`](crate::admin::Opcode).
    Opcode,
    /// As an [`AdminStatus`](crate::admin::AdminStatus).
    AdminStatus,
    /// As a [`CrashKind`](crate::retained::CrashKind).
    CrashKind,
}

macro_rules! events {
    ($(#[doc = $doc:literal] $variant:ident = $code:literal ($($argument:ident: $form:ident),*),)*) => {
        crate::codes! {
            /// What a record tells. Codes are never used again for something else.
            Event { $(#[doc = $doc] $variant = $code,)* }
        }

        impl Event {
            /// One sentence about it.
            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $doc.trim_ascii(),)* }
            }

            /// The names and forms of the arguments that it uses.
            pub fn arguments(self) -> &'static [(&'static str, Form)] {
                match self { $(Self::$variant => &[$((stringify!($argument), Form::$form)),*],)* }
            }
        }
    };
}

events! {
    /// The boot ROM started.
    Booting = 1 (reason: BootReason),
    /// The boot ROM refused an image.
    ImageRefused = 2 (slot: Slot, reason: Refusal),
    /// The boot ROM launched an image.
    Launched = 3 (slot: Slot, version: Version, trial_ms: Number),
    /// The boot ROM found no image to launch.
    NoImage = 4 (),
    /// The boot ROM could not use the permanent settings.
    SettingsIgnored = 5 (),
    /// The firmware started.
    Started = 16 (contexts: Number),
    /// The program crashed.
    Crashed = 17 (kind: CrashKind, pc: Hex),
    /// An admin command was refused.
    CommandRefused = 19 (opcode: Opcode, status: AdminStatus),
    /// An endpoint was made.
    EndpointCreated = 20 (slot: Number, job: Number, pid: Number, index: Number),
    /// An endpoint was destroyed.
    EndpointDestroyed = 21 (slot: Number),
    /// A queue was stopped, because the host wrote an impossible index.
    QueueBroken = 22 (doorbell: Number, index: Number),
    /// Sends to a peer failed.
    SendsFailed = 23 (peer: Ipv4, status: Status),
    /// Sends to an IPv6 peer failed.
    Ipv6SendsFailed = 40 (status: Status, peer: Ipv6End),
}

/// One entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Counts records since power-on, from 0.
    pub number: u32,
    /// An [`Event`], unless a newer firmware or a broken one wrote it.
    pub code: u32,
    /// Since power-on.
    pub time_ns: u64,
    /// As [`Event::arguments`] names them; zero beyond those.
    pub arguments: [u32; 4],
}

fn slot(number: u32) -> usize {
    RECORDS_OFFSET / 4 + number as usize % RECORDS * RECORD_WORDS
}

/// Adds a record, over the oldest.
pub fn append(memory: &mut Memory, time_ns: u64, event: Event, [a, b, c, d]: [u32; 4]) {
    let number = memory[LOG_OFFSET / 4];
    let words = [number, event as u32, time_ns as u32, (time_ns >> 32) as u32, a, b, c, d];
    memory[slot(number)..][..RECORD_WORDS].copy_from_slice(&words);
    memory[LOG_OFFSET / 4] = number.wrapping_add(1);
}

/// The code of the newest record.
pub fn newest_code(memory: &Memory) -> u32 {
    memory[slot(memory[LOG_OFFSET / 4].wrapping_sub(1)) + 1]
}

/// The records that are whole, oldest first. `memory` may have been read while it was written to.
pub fn records(memory: &Memory) -> impl Iterator<Item = Record> {
    let count = memory[LOG_OFFSET / 4];
    (1..=RECORDS as u32).rev().filter_map(move |age| {
        let expected = count.wrapping_sub(age);
        let &[number, code, low, high, a, b, c, d] = memory[slot(expected)..].first_chunk()?;
        let time_ns = u64::from(high) << 32 | u64::from(low);
        let record = Record { number, code, time_ns, arguments: [a, b, c, d] };
        (number == expected && code != 0).then_some(record)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_keeps_the_newest_records_in_order_also_where_the_count_wraps() {
        for (first, written) in [(0, 0), (0, 3), (0, 300), (u32::MAX - 5, 200)] {
            let mut memory = [0; retained::BYTES / 4];
            memory[LOG_OFFSET / 4] = first;
            for step in 0..written {
                append(&mut memory, u64::from(step) << 30, Event::Started, [step, 0, 0, 0]);
            }
            let expected = (written.saturating_sub(RECORDS as u32)..written)
                .map(|step| (first.wrapping_add(step), u64::from(step) << 30, step));
            let found = records(&memory).map(|r| (r.number, r.time_ns, r.arguments[0]));
            assert!(found.eq(expected), "{written} records from {first}");
        }
    }
}
