//! The device program: it serves the host's rings with the transport, through a [`Datapath`].
//!
//! The same code runs on a card, in the simulator, and on a host as the software fallback.
#![no_std]
#![forbid(unsafe_code)]

mod admin;
mod completion;
pub mod datapath;
mod egress;
mod host;
#[cfg(feature = "hosted")]
pub mod hosted;
mod ingress;
mod link;
mod objects;
mod profile;
mod work_queue;

pub use datapath::Datapath;
use datapath::FETCH_SLOTS;
use iface::Counters;
use iface::queue::Descriptor;
use ingress::Pause;
use objects::{Objects, Work};
pub use profile::Profile;
pub use uenic_firmware_iface as iface;
use uenic_transport::Settings;
use uenic_transport::receiver::Receiver;
use uenic_transport::sender::Sender;
use uenic_transport::storage::{Fifo, Storage};
pub use uenic_transport::{Instant, trace, wire};
use work_queue::{Attention, BURST};
use zerocopy::FromZeros;

/// Where fetches finish at once, this many rounds take a queue from its doorbell back to sleep.
const QUEUE_ROUNDS: usize = 16;
/// How many polls in a row a flood of frames can keep the timers waiting.
const FLOODED_POLLS: u8 = 16;

/// The device program.
pub struct Firmware<S: Storage> {
    sender: Sender<Work, S>,
    receiver: Receiver<Work, S>,
    objects: Objects<S>,
    link: link::Link,
    admin: Option<admin::Admin>,
    attention: Attention,
    fetches: Fifo<host::Fetch, FETCH_SLOTS>,
    descriptors: [Descriptor; BURST],
    /// The raw endpoint's sends, waiting for the wire.
    raw_frames: Fifo<Work, BURST>,
    /// Room in the sender that is promised to fetches under way.
    reserved_messages: usize,
    message_capacity: usize,
    context_capacity: usize,
    payload_mtu: u16,
    flooded_polls: u8,
    /// The oldest frame has been held back for a look at a receive queue.
    frame_has_waited: bool,
    /// All but what the transport counts for itself.
    counters: Counters,
}

impl<S: Storage> Firmware<S> {
    /// Starts the firmware. It counts on from `counters`, which a card keeps across a reset.
    pub fn new(
        storage: &mut S,
        profile: &Profile,
        counters: Counters,
        datapath: &impl Datapath,
    ) -> Self {
        Self {
            sender: Sender::new(storage, &profile.sender, &profile.tuning),
            receiver: Receiver::new(storage, &profile.receiver, &profile.tuning),
            objects: Objects::new(storage, profile),
            link: link::Link::of(datapath),
            admin: None,
            attention: Attention::default(),
            fetches: Fifo::default(),
            descriptors: FromZeros::new_zeroed(),
            raw_frames: Fifo::default(),
            reserved_messages: 0,
            message_capacity: profile.sender.messages.into(),
            context_capacity: profile.sender.contexts.min(profile.receiver.contexts).into(),
            payload_mtu: Settings::default().payload_mtu,
            flooded_polls: 0,
            frame_has_waited: false,
            counters,
        }
    }

    /// Does a bounded amount of work, and returns when to call again at the latest.
    ///
    /// Call it also whenever the datapath has news: a doorbell, a finished fetch, a frame, or room
    /// to transmit. A time that has already come means that more work is waiting.
    pub fn poll(&mut self, datapath: &mut impl Datapath) -> Instant {
        let now = datapath.now();
        let pause = self.receive(now, datapath);
        // The ACK that a timer waits for may be among the frames not yet looked at.
        self.flooded_polls =
            if pause == Pause::Drained { 0 } else { (self.flooded_polls + 1) % FLOODED_POLLS };
        if self.flooded_polls == 0 {
            self.sender.handle_timeouts(now);
            self.handle_receiver_timeouts(now, datapath);
        }
        self.beat(now, datapath);
        self.complete_sends(datapath);
        let (deadline, progressed) = self.serve(datapath);
        match pause {
            Pause::OutOfTurns => now,
            Pause::AwaitingHost if progressed => now,
            _ => deadline,
        }
    }

    /// Like [`poll`](Self::poll), but only takes what the host has posted and sends it. For a
    /// datapath on which looking for frames is costly.
    pub fn poll_host(&mut self, datapath: &mut impl Datapath) -> Instant {
        self.serve(datapath).0
    }

    /// Returns the next deadline, and whether the host's queues moved.
    #[inline]
    fn serve(&mut self, datapath: &mut impl Datapath) -> (Instant, bool) {
        let now = datapath.now();
        let rounds = (0..QUEUE_ROUNDS).take_while(|_| self.serve_queues(now, datapath)).count();
        let has_more = self.transmit(now, datapath) || rounds == QUEUE_ROUNDS;
        let heartbeat = self.admin.as_ref().map_or(Instant::NEVER, |admin| admin.next_heartbeat);
        let deadline =
            self.sender.next_deadline().min(self.receiver.next_deadline()).min(heartbeat);
        (if has_more { now } else { deadline }, rounds > 0)
    }

    /// The counters so far.
    pub fn counters(&self) -> Counters {
        let mut all = self.counters;
        macro_rules! add {
            ($part:expr, $module:ident { $($name:ident),* }) => {
                let uenic_transport::$module::Counters { $($name),* } = *$part.counters();
                $(all.$name += $name;)*
            };
        }
        add!(
            self.sender,
            sender {
                tx_data_pkts,
                tx_control,
                retrans_bytes,
                retrans_pkts,
                retrans_timeout_events,
                retrans_fast,
                retrans_probe,
                retrans_nack,
                retrans_spurious,
                rnr_retries,
                unresponsive_remote_events,
                impaired_remote_conn_events,
                contexts_opened,
                contexts_closed
            }
        );
        add!(
            self.receiver,
            receiver {
                rx_duplicate,
                rx_out_of_order,
                rx_not_ready,
                rx_refused,
                qkey_viol,
                tx_acks,
                tx_nacks,
                contexts_opened,
                contexts_closed
            }
        );
        all
    }
}
