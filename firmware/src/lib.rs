//! The device program: it serves the host's rings with the transport, through a [`Datapath`].
//!
//! The same code runs on a card, in the simulator, and on a host as the software fallback.
//!
//! This crate is a part of `uenic` and no stable API: any release may change it.
#![no_std]
#![forbid(unsafe_code)]

mod admin;
mod arrivals;
mod completion;
mod count;
pub mod datapath;
mod descriptors;
mod egress;
mod endpoints;
mod errand;
mod holds;
mod host;
#[cfg(feature = "hosted")]
pub mod hosted;
mod inbox;
mod ingress;
mod inspect;
mod jobs;
mod link;
mod management;
mod neighbours;
mod objects;
mod one_sided;
mod packets;
mod partitions;
mod patience;
mod posted;
mod profile;
mod resources;
mod restart;
mod rests;
#[cfg(feature = "hosted")]
mod stalls;
mod table;
mod tap;
mod trimmed;
mod withdrawal;
mod work_queue;

pub use datapath::Datapath;
use datapath::FETCH_SLOTS;
use iface::restart::UNATTENDED_HOLD_NS;
use iface::{Counters, log, retained};
use inbox::Endpoints;
use ingress::Pause;
use objects::{Objects, Work};
pub use profile::Profile;
pub use uenic_firmware_iface as iface;
use uenic_transport::receiver::{Receiver, SUSPICION_NS};
use uenic_transport::sender::{Sender, Tenant};
use uenic_transport::storage::{Fifo, Storage};
pub use uenic_transport::{Instant, atomic, congestion, storage, trace, wire};
use work_queue::{Attention, BURST};

/// Where fetches finish at once, this many rounds take a queue from its doorbell back to sleep.
const QUEUE_ROUNDS: usize = 16;
/// How many polls in a row a flood of frames can keep the timers waiting.
const FLOODED_POLLS: u8 = 16;

/// The device program.
// In this order, all that a packet needs is within a 12-bit offset of the start.
#[repr(C)]
pub struct Firmware<S: Storage> {
    sender: Sender<Work, S>,
    receiver: Receiver<Work, S>,
    /// The earliest of the sender's, the receiver's and the next chore's deadlines, at the last look.
    due: Instant,
    /// The next heartbeat, or the end of a queue's rest.
    next_chore: Instant,
    flooded_polls: u8,
    /// No frame may take the short way.
    looks_closely: bool,
    holds_frame: bool,
    raw_only: bool,
    /// A quiesce is done, so only a restart can follow.
    has_handed_back: bool,
    /// What switches make of the DSCP of a packet that they trim: on the way, and at the last hop.
    trimmed_dscps: [u8; 2],
    admin: Option<admin::Admin>,
    /// Room in the sender that is promised to fetches under way.
    reserved_messages: usize,
    endpoint_messages: usize,
    context_capacity: usize,
    /// The last failure that was logged, and when the same may be logged again.
    logged_failure: ([u32; 4], Instant),
    station: Station<S>,
    descriptors: [host::AlignedDescriptor; BURST],
    /// The raw endpoint's sends, waiting for the wire.
    raw_frames: Fifo<Work, BURST>,
    next_heartbeat: Instant,
    rests: rests::Rests,
    #[cfg(feature = "hosted")]
    stalls: stalls::Stalls,
}

/// All that the transport acts on.
#[repr(C)]
struct Station<S: Storage> {
    objects: Objects<S>,
    link: link::Link,
    taps: tap::Taps,
    /// The oldest frame has been held back for a look at a receive queue.
    frame_has_waited: bool,
    /// The partitions' rules are enforced.
    is_partitioned: bool,
    /// All but what the transport counts for itself.
    counters: Counters,
    fetches: Fifo<host::Fetch, FETCH_SLOTS>,
    errand: errand::Errand,
    /// Whose frame holds the others up, and since when.
    waiting: Option<(Tenant, Instant)>,
    /// The admin block's IOVA. No endpoint exists before that does.
    admin_address: u64,
    /// How many have been raised.
    events: u32,
    attention: Attention<S>,
    jobs: jobs::Jobs<S>,
    partitions: partitions::Partitions<S>,
}

#[inline(never)]
fn log(event: log::Event, arguments: [u32; 4], datapath: &mut impl Datapath) {
    let now = datapath.now();
    log::append(datapath.retained(), now.0, event, arguments);
}

impl<S: Storage> Firmware<S> {
    /// Starts the firmware. It counts on from `counters`, which a card keeps across a reset.
    pub fn new(
        storage: &mut S,
        profile: &Profile,
        counters: Counters,
        datapath: &impl Datapath,
    ) -> Self {
        // Only a host can tell whether an earlier firmware had work, and whether it will be rebuilt.
        let now = datapath.now();
        let doubts = (now.after(UNATTENDED_HOLD_NS), now + SUSPICION_NS);
        Self {
            sender: Sender::new(storage, &profile.sender, &profile.tuning),
            receiver: Receiver::in_doubt(storage, &profile.receiver, &profile.tuning, doubts),
            due: Instant::AT_ONCE,
            next_chore: Instant::AT_ONCE,
            flooded_polls: 0,
            looks_closely: false,
            holds_frame: false,
            raw_only: profile.raw_only,
            has_handed_back: false,
            trimmed_dscps: [11, 15],
            admin: None,
            reserved_messages: 0,
            endpoint_messages: usize::from(profile.sender.messages)
                * usize::from(profile.endpoint_share_percent)
                / 100,
            context_capacity: profile.sender.contexts.min(profile.receiver.contexts).into(),
            logged_failure: Default::default(),
            station: Station {
                objects: Objects::new(storage, profile),
                link: link::Link::of(datapath, (0, 0)),
                taps: tap::Taps::default(),
                frame_has_waited: false,
                is_partitioned: false,
                counters,
                fetches: Fifo::default(),
                errand: errand::Errand::default(),
                waiting: None,
                admin_address: 0,
                events: 0,
                attention: Attention::new(storage, profile),
                jobs: jobs::Jobs::new(storage, profile),
                partitions: partitions::Partitions::new(storage, profile),
            },
            descriptors: zerocopy::FromZeros::new_zeroed(),
            raw_frames: Fifo::default(),
            next_heartbeat: Instant::AT_ONCE,
            rests: rests::Rests::default(),
            #[cfg(feature = "hosted")]
            stalls: stalls::Stalls::default(),
        }
    }

    /// For tests: has message ids and PSNs start at most `margin` below their wraps. Peers cannot
    /// tell such contexts from an earlier firmware's, so it is for a device's first start only.
    #[cfg(feature = "hosted")]
    pub fn start_near_wraps(&mut self, margin: u16) {
        self.sender.start_near_wraps(margin);
    }

    /// Does a bounded amount of work, and returns when to call again at the latest.
    ///
    /// Call it also whenever the datapath has news: a doorbell, a finished fetch, a frame, or room
    /// to transmit. A time that has already come means that more work is waiting.
    #[inline(always)]
    pub fn poll(&mut self, datapath: &mut impl Datapath) -> Instant {
        let now = datapath.now();
        let pause = self.receive(now, datapath);
        self.holds_frame = pause == Pause::AwaitingHost;
        if now >= self.due {
            self.handle_timeouts(now, pause, datapath);
        }
        if self.sender.has_completions() {
            self.complete_sends(datapath);
        }
        let (deadline, progressed) = self.serve(datapath);
        match pause {
            Pause::OutOfTurns => Instant::AT_ONCE,
            Pause::AwaitingHost if progressed => Instant::AT_ONCE,
            _ => deadline,
        }
    }

    /// Like [`poll`](Self::poll), but only takes what the host has posted and sends it. For a
    /// datapath on which looking for frames is costly.
    pub fn poll_host(&mut self, datapath: &mut impl Datapath) -> Instant {
        self.serve(datapath).0
    }

    /// Whether room to transmit would be news.
    #[inline(always)]
    pub fn awaits_room(&self) -> bool {
        self.sender.may_transmit() || !self.raw_frames.is_empty() || self.station.errand.awaits_room
    }

    /// Whether the last poll saw the oldest frame and left it, so that it is no news.
    #[inline(always)]
    pub fn holds_frame(&self) -> bool {
        self.holds_frame
    }

    #[inline(never)]
    fn handle_timeouts(&mut self, now: Instant, pause: Pause, datapath: &mut impl Datapath) {
        if now >= self.next_chore {
            self.do_chores(now, datapath);
        }
        // The ACK that a timer waits for may be among the frames not yet looked at.
        self.flooded_polls =
            if pause == Pause::Drained { 0 } else { (self.flooded_polls + 1) % FLOODED_POLLS };
        if self.flooded_polls == 0 && now >= self.sender.next_deadline() {
            self.sender.handle_timeouts(now);
        }
        if now >= self.receiver.next_deadline() {
            self.receiver.handle_timeouts(
                now,
                &mut Endpoints { station: &mut self.station, sender: &mut self.sender, datapath },
            );
        }
    }

    #[inline(never)]
    fn do_chores(&mut self, now: Instant, datapath: &mut impl Datapath) {
        if now >= self.next_heartbeat {
            #[cfg(feature = "hosted")]
            self.excuse_stall(now);
            self.beat(now, datapath);
        }
        if now >= self.rests.due {
            self.end_one_rest(now);
        }
        self.next_chore = self.next_heartbeat.min(self.rests.due);
    }

    /// Returns the next deadline, and whether the host's queues moved.
    #[inline(always)]
    fn serve(&mut self, datapath: &mut impl Datapath) -> (Instant, bool) {
        let doorbell = datapath.take_doorbell();
        let mut rounds = 0;
        if doorbell.is_some()
            || !self.station.attention.is_empty()
            || !self.station.fetches.is_empty()
        {
            rounds = self.serve_queues(doorbell, datapath);
        }
        let mut has_more = rounds == QUEUE_ROUNDS;
        if self.sender.may_transmit() {
            has_more |= self.transmit(datapath.now(), datapath);
        }
        if self.station.objects.raw.is_some() {
            has_more |= self.transmit_raw(datapath);
        }
        self.due =
            self.sender.next_deadline().min(self.receiver.next_deadline()).min(self.next_chore);
        (if has_more { Instant::AT_ONCE } else { self.due }, rounds > 0)
    }

    /// Leaves the counters where they outlast a reset, and can be read after a crash.
    #[inline(never)]
    fn retain_counters(&self, datapath: &mut impl Datapath) {
        retained::save_counters(datapath.retained(), &self.counters());
    }

    /// The counters so far.
    #[inline(never)]
    pub fn counters(&self) -> Counters {
        // On the core a call is shorter than a 64-bit sum.
        #[inline(never)]
        fn add(total: &mut u64, part: &u64) {
            *total += part;
        }
        let mut all = self.station.counters;
        macro_rules! add {
            ($part:expr, $module:ident { $($name:ident),* }) => {
                let uenic_transport::$module::Counters { $($name),* } = $part.counters();
                $(add(&mut all.$name, $name);)*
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
                rx_ecn_echoes,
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
                tx_control,
                rx_trimmed,
                contexts_opened,
                contexts_closed
            }
        );
        all
    }
}
