//! Updates of a card that carries traffic.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use uenic::manage::Manager;
use uenic::sim::{CardFault, Fabric, FabricBuilder, Faults, When};
use uenic::update::{Activation, BootReason, Slot, UpdateError};
use uenic::{
    Access, AtomicOp, EndpointConfig, Error, Event, Matching, Offload, Options, Request, Transport,
};

use uenic_firmware_iface::log;

use crate::rig::{FACTORY, assert_fails, built, image};
use crate::talk::Talk;

const BAD_NETWORK: Faults = Faults::new().loss(0.02).duplicate(0.02).corrupt(0.005).reorder(0.1);
const SECOND: Duration = Duration::from_secs(1);

/// Traffic in both directions between two cards. Things are done to card 0.
pub struct Busy {
    pub fabric: Fabric,
    pub talk: Talk,
    pub card: Manager,
}

/// Each kind of endpoint, with its longest message.
pub fn kinds() -> [(EndpointConfig, usize); 4] {
    let matching = Matching::default().eager_limit(4096);
    [
        (EndpointConfig::new(Transport::Rud), 30_000),
        (EndpointConfig::new(Transport::Rod), 30_000),
        (EndpointConfig::new(Transport::Srd), 4096),
        (EndpointConfig::new(Transport::Rud).matching(matching), 30_000),
    ]
}

pub fn factory() -> FabricBuilder {
    Fabric::builder().firmware(image(FACTORY)).faults(BAD_NETWORK)
}

impl Busy {
    pub fn new() -> Self {
        Self::with(factory(), Offload::Auto, &kinds()[0])
    }

    pub fn with(builder: FabricBuilder, offload: Offload, kind: &(EndpointConfig, usize)) -> Self {
        let fabric = builder.build().unwrap();
        let near = fabric.open_with(0, &Options::default().offload(offload)).unwrap();
        let card = near.manager();
        let mut talk = Talk::new([near, fabric.open(1).unwrap()], &kind.0, kind.1);
        talk.exchange(10);
        Self { fabric, talk, card }
    }

    pub fn flash(&mut self, image: &[u8]) {
        self.card.flash(image, |_| ControlFlow::Continue(())).unwrap();
        self.talk.exchange(10);
    }

    pub fn version(&self) -> u8 {
        self.card.running_image().unwrap().unwrap().version.major
    }

    pub fn events(&self) -> Vec<Event> {
        self.talk.0[0].device.events(Duration::ZERO).unwrap()
    }

    fn activate(&self) -> uenic::Result<u8> {
        self.card.activate(&Activation::default()).map(|running| running.version.major)
    }

    /// Keeps both ends sending while time passes in long steps.
    fn trickle_for(&mut self, duration: Duration) {
        let end = self.fabric.now() + duration;
        while self.fabric.now() < end {
            self.fabric.run_for(Duration::from_millis(20));
            self.talk.exchange(1);
        }
    }
}

#[test]
fn no_message_fails_is_lost_or_is_repeated_in_an_update_or_a_rollback() {
    for offload in [Offload::On, Offload::Off] {
        for (seed, kind) in (0..).zip(kinds()) {
            let mut busy = Busy::with(factory().seed(seed), offload, &kind);
            busy.flash(&image(2));
            let start = busy.fabric.now();
            assert_eq!(busy.activate().unwrap(), 2);
            busy.talk.exchange(1);
            assert!(busy.fabric.now() - start < SECOND, "{offload:?}, {seed}");
            assert_eq!(busy.events(), [Event::Updated]);

            assert_eq!(busy.card.roll_back(false).unwrap().version.major, FACTORY);
            busy.talk.exchange(10);
            busy.activate().unwrap();
            busy.card.confirm().unwrap();
            busy.talk.exchange(10);
            assert_eq!(busy.card.roll_back(false).unwrap().version.major, FACTORY);
            busy.talk.assert_unharmed();
            assert_eq!(busy.card.health().unwrap().reboots(), 4);
            assert_eq!(busy.card.host_counters().unwrap().recoveries, 0);
            assert_eq!(busy.card.info().unwrap().offload, offload == Offload::On);
            let is_ordered = seed == 1;
            assert!(!is_ordered || busy.talk.0.iter().all(|end| end.arrived.is_sorted()));
        }
    }
}

#[test]
fn atomics_that_are_under_way_in_either_role_count_once() {
    const EACH: u64 = 200;
    let fabric = factory().build().unwrap();
    let devices = [0, 1].map(|card| fabric.open(card).unwrap());
    let mut ends = devices.each_ref().map(|device| {
        let queue = device.completion_queue(EACH as usize).unwrap();
        let config = EndpointConfig::new(Transport::Rud).depth(EACH as usize, 1);
        let window = device.window(8, Access::new().read().atomic()).unwrap();
        (device.endpoint(&queue, &config).unwrap(), queue, window)
    });
    let card = devices[0].manager();
    card.flash(&image(2), |_| ControlFlow::Continue(())).unwrap();
    // Slow enough for most to be still to come when the update begins.
    (0..2).for_each(|card| fabric.set_dma_delay(card, SECOND / 2000, SECOND / 2000));
    let peers = [0, 1].map(|end| devices[end].address_handle(ends[1 - end].0.address()).unwrap());
    for (end, id) in (0..2).flat_map(|end| (0..EACH).map(move |id| (end, id))) {
        let key = ends[1 - end].2.key();
        let add = Request::fetch_atomic(&peers[end], AtomicOp::Sum, &1u64, key, 0);
        ends[end].0.post(add, id).unwrap();
    }
    card.activate(&Activation::default()).unwrap();

    let mut seen = [Vec::new(), Vec::new()];
    while seen.iter().any(|seen| seen.len() < EACH as usize) {
        assert!(fabric.now() < 60 * SECOND, "the atomics have stopped");
        for ((_, queue, _), seen) in ends.iter_mut().zip(&mut seen) {
            let fetched = |done: uenic::Completion| done.result.map(|()| done.fetched::<u64>());
            seen.extend(queue.poll().unwrap().map(|done| fetched(done).unwrap().unwrap()));
        }
    }
    for (mut seen, (.., window)) in seen.into_iter().zip(&ends) {
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..EACH));
        assert_eq!(window.atomic_u64(0).unwrap().load(SeqCst), EACH);
    }
}

#[test]
fn a_peer_that_will_not_close_calls_the_update_off_and_is_named() {
    let mut busy = Busy::new();
    busy.flash(&image(2));
    busy.fabric.split(&[1], 5 * SECOND);
    let error = busy.activate().unwrap_err();
    let Error::Update(UpdateError::PeerWillNotClose { peer }) = error else { panic!("{error}") };
    assert_eq!(peer.ip(), busy.fabric.ip(1));
    assert!(error.to_string().contains("192.0.2.2"), "{error}");
    assert_eq!((busy.version(), busy.card.health().unwrap().reboots()), (FACTORY, 0));

    busy.fabric.mend();
    busy.talk.assert_unharmed();
    assert_eq!(busy.activate().unwrap(), 2);
    busy.talk.assert_unharmed();
}

#[test]
fn force_goes_on_despite_such_a_peer_and_only_what_was_in_flight_is_in_doubt() {
    let mut busy = Busy::new();
    busy.flash(&image(2));
    busy.fabric.split(&[1], 5 * SECOND);
    assert_eq!(busy.card.activate(&Activation::default().force(true)).unwrap().version.major, 2);
    busy.fabric.mend();
    busy.talk.exchange(20);
    let failures = busy.talk.settle();
    assert!(!failures.is_empty() && failures.iter().all(|failure| failure.outcome_is_unknown()));
}

#[test]
fn a_new_image_that_dies_at_any_point_of_the_switch_costs_no_message() {
    let prepare = || {
        let mut busy = Busy::new();
        busy.flash(&image(2));
        busy
    };
    // The seed is the same, so the image is always launched at this moment.
    let rehearsal = prepare();
    rehearsal.activate().unwrap();
    let health = rehearsal.card.health().unwrap();
    let launches = log::records(health.retained().unwrap())
        .filter(|record| record.code == log::Event::Launched as u32);
    let launched_at = Duration::from_nanos(launches.last().unwrap().time_ns);

    let crashes = (1..200).step_by(9).chain([20_000]).map(|at| (at, CardFault::Crash, "it halted"));
    let hangs = [150, 1000, 12_000].map(|at| (at, CardFault::Hang, "it hung"));
    for (micros, fault, saying) in crashes.chain(hangs) {
        let (mut busy, moment) = (prepare(), Duration::from_micros(micros));
        busy.fabric.strike(0, fault, When::After(launched_at + moment - busy.fabric.now()));
        assert_fails(busy.activate(), saying);
        assert_eq!(busy.version(), FACTORY);
        busy.talk.assert_unharmed();
    }
}

#[test]
fn a_crash_of_the_old_image_does_not_stop_the_update() {
    let mut busy = Busy::new();
    busy.flash(&image(2));
    busy.fabric.strike(0, CardFault::Crash, When::After(SECOND / 10));
    assert_eq!(busy.activate().unwrap(), 2);
    assert_eq!(busy.card.health().unwrap().stops(), 1);
    busy.talk.exchange(20);
    assert!(busy.talk.settle().iter().all(|failure| failure.outcome_is_unknown()));
}

#[test]
fn a_card_that_is_pulled_during_an_update_fails_the_call_and_the_device() {
    let mut busy = Busy::new();
    busy.flash(&image(2));
    busy.fabric.strike(0, CardFault::Removal, When::After(SECOND / 10));
    assert_fails(busy.activate(), "all ones");
    assert_fails(busy.talk.0[0].device.events(10 * SECOND), "all ones");
}

#[test]
fn a_trial_that_runs_out_under_traffic_costs_no_message() {
    for offload in [Offload::On, Offload::Off] {
        let mut busy = Busy::with(factory(), offload, &kinds()[1]);
        busy.flash(&image(2));
        busy.card.activate(&Activation::default().deadline(2 * SECOND)).unwrap();
        busy.trickle_for(3 * SECOND);
        busy.talk.assert_unharmed();
        assert_eq!(busy.card.firmware().unwrap().boot_reason, BootReason::TrialExpired);
        assert_fails(busy.card.confirm(), "its deadline passed");
        assert!(offload == Offload::Off || busy.card.host_counters().unwrap().recoveries == 0);
    }
}

#[test]
fn a_trial_that_was_confirmed_causes_no_pause_at_its_deadline() {
    let mut busy = Busy::new();
    busy.flash(&image(2));
    busy.card.activate(&Activation::default().deadline(2 * SECOND)).unwrap();
    busy.card.confirm().unwrap();
    busy.trickle_for(3 * SECOND);
    assert_eq!((busy.events(), busy.version()), (vec![Event::Updated], 2));
}

#[test]
fn the_recovery_image_moves_the_transport_to_the_host_unless_offload_is_required() {
    let recovery = Activation::default().slot(Slot::Recovery);
    let mut busy = Busy::new();
    assert_eq!(busy.card.activate(&recovery).unwrap().slot, Slot::Recovery);
    assert!(busy.card.info().unwrap().fallback_reason.unwrap().contains("an operator"));
    assert_eq!(busy.events(), [Event::MovedToHost]);
    busy.talk.assert_unharmed();

    let mut busy = Busy::with(factory(), Offload::On, &kinds()[0]);
    assert_fails(busy.card.activate(&recovery), "cannot serve the application");
    assert_eq!(busy.card.running_image().unwrap().unwrap().slot, Slot::A);
    busy.talk.assert_unharmed();
}

#[test]
fn a_card_that_has_no_raw_endpoint_yet_does_not_answer_for_the_host() {
    for (offload, slot) in [(Offload::Off, Slot::B), (Offload::Auto, Slot::Recovery)] {
        let mut busy = Busy::with(factory(), offload, &kinds()[0]);
        busy.flash(&image(2));
        // Each command then takes long enough for the peer's resends to arrive meanwhile.
        busy.fabric.set_dma_delay(0, SECOND / 200, SECOND / 200);
        busy.card.activate(&Activation::default().slot(slot)).unwrap();
        busy.fabric.set_dma_delay(0, Duration::from_micros(1), Duration::from_micros(1));
        busy.talk.assert_unharmed();
    }

    let mut busy = Busy::with(factory(), Offload::Off, &kinds()[0]);
    busy.fabric.strike(0, CardFault::Reset, When::Now);
    busy.fabric.run_for(SECOND / 2);
    busy.talk.assert_unharmed();
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn real_images_take_over_from_each_other_and_broken_ones_cost_no_message() {
    let builder = factory().firmware(built("uenic.img")).rom(built("rom.bin"));
    let mut busy = Busy::with(builder, Offload::Auto, &kinds()[3]);
    for (name, saying) in [
        ("hang", "the watchdog"),
        ("panic", "a panic"),
        ("garbage", "refused"),
        ("ready-hang", "no answer"),
        ("other-interface", "speaks interface"),
    ] {
        busy.flash(&built(&format!("test/{name}.img")));
        assert_fails(busy.activate(), saying);
        assert_eq!(busy.card.running_image().unwrap().unwrap().slot, Slot::A, "{name}");
        busy.talk.assert_unharmed();
    }

    // This image has room for five endpoints.
    busy.flash(&built("test/variant.img"));
    let (device, config) = (busy.talk.0[0].device.clone(), EndpointConfig::new(Transport::Rud));
    let queue = device.completion_queue(1).unwrap();
    let more: Vec<_> = (0..5).map(|_| device.endpoint(&queue, &config).unwrap()).collect();
    assert_fails(busy.activate(), "endpoint");
    busy.talk.assert_unharmed();
    drop(more);
    busy.activate().unwrap();
    assert_eq!(device.info().max_endpoints, 5);
    busy.talk.assert_unharmed();
}
