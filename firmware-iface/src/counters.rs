//! The firmware's counters.

use zerocopy::{FromBytes, Immutable, IntoBytes};

macro_rules! counters {
    ($($(#[doc = $doc:literal])* $name:ident,)*) => {
        /// What the transport has counted. A card counts from power-on, across resets.
        ///
        /// They cross the bus as 64-bit words in this order, so new ones go at the end.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        #[non_exhaustive]
        pub struct Counters { $($(#[doc = $doc])* pub $name: u64,)* }

        impl Counters {
            /// How many counters there are.
            #[doc(hidden)]
            pub const COUNT: usize = [$(stringify!($name),)*].len();

            /// What each counter means, in order.
            #[doc(hidden)]
            pub const DESCRIPTIONS: &[&str] = &[$(concat!($($doc),*).trim_ascii(),)*];

            /// Each counter's name and value.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }

            /// Their values, in order.
            #[doc(hidden)]
            pub fn values(&self) -> &[u64; Self::COUNT] {
                zerocopy::transmute_ref!(self)
            }

            /// The inverse of [`iter`](Self::iter). Counters that `values` lacks are zero.
            #[doc(hidden)]
            pub fn from_values(values: impl Iterator<Item = u64>) -> Self {
                let mut all = [0; Self::COUNT];
                all.iter_mut().zip(values).for_each(|(counter, value)| *counter = value);
                zerocopy::transmute!(all)
            }
        }
    };
}

counters! {
    /// Bytes of frames sent.
    tx_bytes,
    /// Frames sent, of every kind.
    tx_pkts,
    /// Bytes of frames received.
    rx_bytes,
    /// Frames received, of every kind.
    rx_pkts,
    /// Frames dropped: the sum of `rx_malformed`, `rx_bad_crc`, `rx_foreign`, `rx_stale`, `rx_raw_no_buffer`, `rx_no_key`, `rx_altered`, `rx_replayed` and `rx_wrong_domain`.
    rx_drops,
    /// Messages refused for a wrong Q_Key or incarnation.
    qkey_viol,
    /// Bytes of messages that peers accepted.
    send_bytes,
    /// Messages that peers accepted.
    send_wrs,
    /// Bytes of messages delivered.
    recv_bytes,
    /// Messages delivered.
    recv_wrs,
    /// RDMA reads completed.
    read_wrs,
    /// Bytes of RDMA reads completed.
    read_bytes,
    /// RDMA reads that failed.
    read_wr_err,
    /// Bytes sent in answer to peers' RDMA reads.
    read_resp_bytes,
    /// RDMA writes completed.
    write_wrs,
    /// Bytes of RDMA writes completed.
    write_bytes,
    /// RDMA writes that failed.
    write_wr_err,
    /// Bytes that peers' RDMA writes placed here.
    write_recv_bytes,
    /// Payload bytes sent again.
    retrans_bytes,
    /// Data packets sent again, for any reason.
    retrans_pkts,
    /// Resends because the retransmission timer ran out.
    retrans_timeout_events,
    /// Contexts given up because the peer was silent up to the deadline.
    unresponsive_remote_events,
    /// Times that a context's timer ran out four times in a row.
    impaired_remote_conn_events,
    /// Resends because later packets had arrived.
    retrans_fast,
    /// Resends as a tail-loss probe.
    retrans_probe,
    /// Resends because the peer sent a NACK.
    retrans_nack,
    /// Resends whose original turned out to have arrived.
    retrans_spurious,
    /// Data packets sent for the first time.
    tx_data_pkts,
    /// ACKs sent.
    tx_acks,
    /// NACKs sent.
    tx_nacks,
    /// Control packets sent.
    tx_control,
    /// ACKs received.
    rx_acks,
    /// NACKs received.
    rx_nacks,
    /// Packets that had arrived before.
    rx_duplicate,
    /// Packets that arrived ahead of an earlier one.
    rx_out_of_order,
    /// Frames dropped as truncated or inconsistent.
    rx_malformed,
    /// Frames dropped for a wrong CRC trailer.
    rx_bad_crc,
    /// Frames dropped as meant for another host or protocol.
    rx_foreign,
    /// Packets dropped as fitting no open context or window.
    rx_stale,
    /// Frames dropped because the raw queue had no buffer for them.
    rx_raw_no_buffer,
    /// Messages refused because no receive was posted.
    rx_not_ready,
    /// Messages refused for any other reason: no such endpoint, wrong key, too long, unsupported.
    rx_refused,
    /// Messages sent again because the peer had no receive posted.
    rnr_retries,
    /// Sends that completed with an error.
    send_errors,
    /// Delivery contexts opened, in either role.
    contexts_opened,
    /// Delivery contexts freed, in either role.
    contexts_closed,
    /// Queues stopped because the host wrote an impossible producer index.
    queue_errors,
    /// Atomics completed.
    atomic_wrs,
    /// Peers' atomics carried out here.
    atomic_recv_wrs,
    /// Packets that came trimmed, and were answered with a NACK.
    rx_trimmed,
    /// Packets sent that an ACK showed to have been marked with ECN.
    rx_ecn_echoes,
    /// Operations not sent, or given up, because a partition bars their peer.
    tx_partition_viol,
    /// Requests refused because a partition bars their sender.
    rx_partition_viol,
    /// Encrypted packets dropped for naming a secure domain, or a key, that the device lacks.
    rx_no_key,
    /// Encrypted packets dropped for a wrong ICV: changed on the way, or made with another key.
    rx_altered,
    /// Encrypted packets dropped as having come before, or as too old to tell.
    rx_replayed,
    /// Packets dropped as outside their job's secure domain: in clear, or in that of another job.
    rx_wrong_domain,
}
