//! Congestion control and path selection in small clusters, in simulated time.
//! `cargo xtask bench congestion` has the large ones.

use std::time::Duration;

use uenic_hwsim::cluster::{
    Algorithm, Cluster, ClusterError, ClusterSpec, Flow, LATEST, LinkFault, Outcome, PathSelection,
    Service, Start, Topology, Traffic, Trigger, Uplink,
};

const HOSTS: u32 = 128;
const FLOW_BYTES: u64 = 2_000_000;
const LINK: Uplink = Uplink::Leaf { switch: 0, link: 3 };

fn leaf_spine() -> ClusterSpec {
    ClusterSpec::new(Topology::leaf_spine(16, 8, 8).unwrap())
}

fn run(spec: &ClusterSpec, traffic: &Traffic) -> Outcome {
    Cluster::new(spec, traffic.clone()).unwrap().run().unwrap()
}

fn ratio(outcome: &Outcome) -> f64 {
    outcome.slowest().div_duration_f64(outcome.ideal)
}

#[track_caller]
fn assert_within(outcome: &Outcome, most_ratio: f64, most_resent: f64) {
    let (ratio, resent) = (ratio(outcome), outcome.resent_fraction());
    assert!((1.0..=most_ratio).contains(&ratio) && resent <= most_resent, "{ratio} {resent}");
}

fn micros(us: u64) -> Duration {
    Duration::from_micros(us)
}

fn of_flows(flows: impl IntoIterator<Item = Flow>) -> Traffic {
    Traffic { flows: flows.into_iter().collect(), triggers: Vec::new() }
}

#[test]
fn one_flow_fills_its_link_by_each_service_and_algorithm() {
    for service in [Service::Rud, Service::Rod, Service::Srd] {
        for algorithm in [Algorithm::None, Algorithm::Nscc, Algorithm::Rccc] {
            let mut spec = leaf_spine();
            (spec.service, spec.algorithm) = (service, algorithm);
            let outcome = run(&spec, &Traffic::incast(HOSTS, 1, FLOW_BYTES));
            // 489 packets and 126 bytes for each, then three switches and eight links.
            assert_eq!(outcome.ideal.as_nanos(), 164_929 + 1_013 + 8_000);
            assert_within(&outcome, 1.02, 0.0);
        }
    }
}

#[test]
fn an_incast_of_127_keeps_the_link_full_and_resends_little() {
    for algorithm in [Algorithm::Nscc, Algorithm::Rccc] {
        let mut spec = leaf_spine();
        spec.algorithm = algorithm;
        let outcome = run(&spec, &Traffic::incast(HOSTS, 127, FLOW_BYTES));
        assert_within(&outcome, 1.03, 0.15);
        assert!(outcome.counters.rx_trimmed > 0);
    }
}

#[test]
fn an_incast_is_survived_by_each_service_with_and_without_trimming() {
    let traffic = Traffic::incast(HOSTS, 16, FLOW_BYTES);
    for service in [Service::Rud, Service::Rod, Service::Srd] {
        for (trims, algorithm) in
            [(true, Algorithm::Nscc), (false, Algorithm::Nscc), (true, Algorithm::Rccc)]
        {
            let mut spec = leaf_spine();
            (spec.service, spec.trims, spec.algorithm) = (service, trims, algorithm);
            println!("{service:?} {trims} {algorithm:?}");
            let (most_ratio, most_resent) =
                if service == Service::Rod { (1.15, 0.3) } else { (1.03, 0.1) };
            assert_within(&run(&spec, &traffic), most_ratio, most_resent);
        }
    }
}

#[test]
fn an_ordered_flow_resends_its_first_missing_packet_though_later_ones_fill_its_window() {
    let (mut spec, traffic) = (leaf_spine(), Traffic::incast(HOSTS, 16, FLOW_BYTES / 2));
    (spec.service, spec.trims) = (Service::Rod, false);
    for seed in 0..8 {
        spec.seed = seed;
        assert_within(&run(&spec, &traffic), 1.25, 0.5);
    }
}

#[test]
fn ordered_flows_on_credit_all_end_though_their_queue_drops() {
    let (mut spec, traffic) = (leaf_spine(), Traffic::incast(HOSTS, 32, FLOW_BYTES));
    (spec.service, spec.trims, spec.algorithm) = (Service::Rod, false, Algorithm::Rccc);
    for seed in 0..3 {
        spec.seed = seed;
        assert_within(&run(&spec, &traffic), 1.06, 0.2);
    }
}

#[test]
fn without_congestion_control_an_incast_is_mostly_resends() {
    let mut spec = leaf_spine();
    spec.algorithm = Algorithm::None;
    assert!(run(&spec, &Traffic::incast(HOSTS, 8, FLOW_BYTES / 2)).resent_fraction() > 1.0);
}

#[test]
fn feedback_avoids_a_slow_spine_and_one_path_is_far_worse_than_any_spraying() {
    let (mut spec, traffic) = (leaf_spine(), Traffic::permutation(HOSTS, FLOW_BYTES));
    spec.path_selection = None;
    assert!(ratio(&run(&spec, &traffic)) > 3.0);
    spec.faults = spec.topology.links_of_spine(0).map(|link| (link, LinkFault::Slow)).collect();
    spec.path_selection = Some(PathSelection::Oblivious);
    assert!((1.6..2.5).contains(&ratio(&run(&spec, &traffic))));
    for (selection, most_ratio) in
        [(PathSelection::Mixed, 1.22), (PathSelection::Reps, 1.25), (PathSelection::Bitmap, 1.32)]
    {
        spec.path_selection = Some(selection);
        assert_within(&run(&spec, &traffic), most_ratio, 0.03);
    }
}

#[test]
fn a_link_that_falls_silent_costs_under_ten_round_trips() {
    let traffic = of_flows((0..6).map(|host| Flow::new(host, 64 + 8 * host, 2 * FLOW_BYTES)));
    let mut spec = leaf_spine();
    let sound = run(&spec, &traffic).slowest();
    spec.faults.push((LINK, LinkFault::Silent { from: sound / 2, until: LATEST }));
    let mut costs = [0, 1, 2, 3, 4].map(|seed| {
        spec.seed = seed;
        let outcome = run(&spec, &traffic);
        assert!(outcome.switches.lost > 0);
        (outcome.slowest() - sound).div_duration_f64(spec.round_trip())
    });
    costs.sort_by(f64::total_cmp);
    println!("{costs:?}");
    assert!(costs[2] < 10.0, "{costs:?}");
}

#[test]
fn an_ordered_flow_leaves_a_dead_path() {
    let (mut spec, mut most_lost) = (ClusterSpec::new(Topology::leaf_spine(2, 1, 4).unwrap()), 0);
    spec.service = Service::Rod;
    for link in 0..4 {
        let fault = LinkFault::Silent { from: micros(80), until: LATEST };
        spec.faults = vec![(Uplink::Leaf { switch: 0, link }, fault)];
        let outcome = run(&spec, &of_flows([Flow::new(0, 1, FLOW_BYTES)]));
        assert!(outcome.slowest() < micros(3000), "{:?}", outcome.slowest());
        most_lost = most_lost.max(outcome.switches.lost);
    }
    assert!(most_lost > 20, "no link that fell silent was the flow's");
}

#[test]
fn a_link_that_comes_back_is_used_again() {
    // Both uplinks are needed, so each flow would take twice as long without the second.
    let mut spec = ClusterSpec::new(Topology::leaf_spine(2, 2, 2).unwrap());
    let fault = LinkFault::Silent { from: micros(50), until: micros(350) };
    spec.faults.push((Uplink::Leaf { switch: 0, link: 1 }, fault));
    let outcome =
        run(&spec, &of_flows([0, 1].map(|host| Flow::new(host, host + 2, 15 * FLOW_BYTES))));
    assert!(outcome.switches.lost > 0);
    assert_within(&outcome, 1.2, 0.05);
}

#[test]
fn switches_route_around_a_failed_link_and_a_cut_fabric_is_refused() {
    let mut spec = ClusterSpec::new(Topology::fat_tree(4).unwrap());
    let fail = |link| (Uplink::Leaf { switch: 0, link }, LinkFault::Failed(Duration::ZERO));
    let traffic = of_flows([0, 1].map(|host| Flow::new(host, 15 - 4 * host, FLOW_BYTES)));
    spec.faults.push(fail(0));
    let outcome = run(&spec, &traffic);
    assert!(outcome.switches.lost == 0 && outcome.ideal > micros(330));
    assert_within(&outcome, 1.1, 0.1);
    spec.faults.push(fail(1));
    let error = Cluster::new(&spec, traffic).err().unwrap();
    assert_eq!(error.to_string(), "the failed links leave no path from host 0 to host 15");
}

#[test]
fn a_flow_that_joins_seven_soon_has_its_share() {
    for sources in [[120, 121, 122, 123, 124, 125, 126, 127], [1, 2, 3, 40, 50, 60, 70, 80]] {
        let mut traffic = of_flows(sources.map(|host| Flow::new(host, 0, 4 * FLOW_BYTES)));
        traffic.flows[7].start = Start::At(micros(1000));
        let mut spec = leaf_spine();
        let mut indices = [0, 1, 2].map(|seed| {
            spec.seed = seed;
            run(&spec, &traffic).fairness.unwrap()
        });
        indices.sort_by(f64::total_cmp);
        assert!(indices[1] >= 0.98, "{indices:?}");
    }
}

#[test]
fn random_loss_costs_little_more_than_the_packets_lost() {
    for (algorithm, most_ratio) in [(Algorithm::Nscc, 1.1), (Algorithm::Rccc, 1.3)] {
        let mut spec = leaf_spine();
        (spec.loss, spec.algorithm) = (0.05, algorithm);
        assert_within(&run(&spec, &Traffic::incast(HOSTS, 1, 10 * FLOW_BYTES)), most_ratio, 0.07);
    }
}

#[test]
fn the_same_constants_serve_other_rates_and_delays() {
    for (gbps, delay_ns) in [(10, 1000), (400, 1000), (100, 200), (100, 10_000)] {
        let mut spec = leaf_spine();
        (spec.link_mbps, spec.link_delay) = (1000 * gbps, Duration::from_nanos(delay_ns));
        println!("{gbps} {delay_ns}");
        assert_within(&run(&spec, &Traffic::incast(HOSTS, 16, 2 * FLOW_BYTES)), 1.06, 0.3);
    }
}

#[test]
fn triggers_start_flows_and_one_that_never_fires_is_refused() {
    let waiting =
        |from, trigger| Flow { start: Start::Trigger(trigger), ..Flow::new(from, 9, 1000) };
    let flows = vec![
        Flow { on_sent: Some(0), on_received: Some(1), ..Flow::new(0, 64, 100_000) },
        Flow { on_sent: Some(0), on_received: Some(1), ..Flow::new(1, 65, 400_000) },
        waiting(2, 0),
        waiting(3, 1),
        waiting(4, 1),
    ];
    let mut traffic = Traffic { flows, triggers: vec![Trigger::Barrier(2), Trigger::Multishot] };
    let times = run(&leaf_spine(), &traffic).flows;
    assert_eq!(times[2].started, times[1].finished);
    for (fired, started) in [(0, 3), (1, 4)] {
        // The last ACK has four links to cross.
        assert_eq!((times[fired].finished - times[started].started).as_micros(), 4);
    }
    traffic.triggers[0] = Trigger::Barrier(3);
    let error = Cluster::new(&leaf_spine(), traffic).err().unwrap();
    assert!(matches!(error, ClusterError::Flow { flow: 2, .. }), "{error}");
}

#[test]
fn the_collectives_come_near_their_ideal_and_a_seed_replays_them() {
    let spec = ClusterSpec::new(Topology::fat_tree(4).unwrap());
    for traffic in [Traffic::all_to_all(16, 200_000), Traffic::all_reduce(16, 4_000_000)] {
        let traffic = traffic.unwrap();
        let outcome = run(&spec, &traffic);
        assert_within(&outcome, 1.3, 0.05);
        assert_eq!(outcome, run(&spec, &traffic));
    }
}
