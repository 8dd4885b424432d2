//! Management datagrams: UUD messages with the JobID [`JOB`], whose header data is a [`Header`].
//!
//! Their endpoints have a space of addresses of their own, for the whole device, and all have
//! PID 0. The one whose index is a class serves that class. From [`FIRST_CLIENT_INDEX`] up they only
//! ask.

use bitfield::bitfield;

use crate::admin::CreateEndpoint;

/// The JobID on the wire. No job has it.
pub const JOB: u32 = 0xFF_FFFF;
/// The lowest index that is no class.
pub const FIRST_CLIENT_INDEX: u16 = 256;
/// The largest key of a partition.
pub const MAX_PARTITION: u16 = 0x7FFF;
/// In [`CreateEndpoint::management`]: tied to the partition that its job is in.
pub const OF_JOB: u16 = 0x8000;
/// In [`CreateEndpoint::management`]: it sends and receives in every partition of the device.
pub const ANY: u16 = 0xFFFF;

/// The class of the firmware's performance agent.
pub const PERFORMANCE_CLASS: u8 = 4;
/// Its one method. The attribute numbers a page of the [`Counters`](crate::Counters), from 0. The
/// answer is big-endian 64-bit words: nanoseconds since power-on, and then the page.
pub const GET: u8 = 1;
/// How many counters a page has, unless they end on it or before it.
pub const PAGE_COUNTERS: usize = 5;
/// The status of an answer to a method that the class lacks.
pub const UNKNOWN_METHOD: u8 = 1;

bitfield! {
    /// The upper half of the header data. The lower is the transaction id, which a response repeats.
    #[derive(Clone, Copy)]
    pub struct Header(pub u32);
    /// It answers a request.
    pub is_response, set_is_response: 31;
    /// The partition's key. A host may post zero, for the one that its endpoint is tied to or else
    /// its job's.
    pub u16, partition, set_partition: 30, 16;
    /// A request's method, or a response's status: zero for success.
    pub u8, code, set_code: 15, 8;
    /// What the method is applied to. A response repeats it.
    pub u8, attribute, set_attribute: 7, 0;
}

impl Header {
    /// The header and the transaction id.
    #[inline]
    pub fn split(data: u64) -> (Self, u32) {
        (Self((data >> 32) as u32), data as u32)
    }

    /// The inverse of [`split`](Self::split).
    #[inline]
    pub fn join(self, transaction: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(transaction)
    }
}

/// Whether the endpoint would serve a class, or reach beyond its job's partition.
pub fn needs_privilege(command: &CreateEndpoint) -> bool {
    match command.management.get() {
        0 => false,
        OF_JOB => command.index.get() < FIRST_CLIENT_INDEX,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn only_a_client_in_the_partition_of_its_job_needs_no_privilege() {
        let needs = |management: u16, index: u16| {
            let (management, index) = (management.into(), index.into());
            needs_privilege(&CreateEndpoint { management, index, ..FromZeros::new_zeroed() })
        };
        assert!(!needs(0, 0) && !needs(OF_JOB, FIRST_CLIENT_INDEX));
        assert!(needs(OF_JOB, FIRST_CLIENT_INDEX - 1));
        assert!(needs(ANY, FIRST_CLIENT_INDEX) && needs(MAX_PARTITION, FIRST_CLIENT_INDEX));
    }
}
