//! Partitions: `NEAR` and `FAR` are limited members, and `THIRD` a full one.

use uenic_firmware::iface::Status;
use uenic_firmware::iface::admin::{self, AdminStatus, Service};
use uenic_firmware::iface::jobs::Commit;
use uenic_firmware::iface::queue::Operation;
use uenic_hwsim::CardId;

use crate::rig::{Build, FAR, MILLISECOND, NEAR, PARTITION, Rig, THIRD, octets};

/// A peer, or all the others, and whether it is admitted.
type Rule = (Option<CardId>, bool);
const LIMITED: &[Rule] = &[(Some(THIRD), true)];
const FULL: &[Rule] = &[(None, true)];

impl Rig {
    fn stage(&mut self, card: CardId, (peer, admits): Rule) -> Option<AdminStatus> {
        let ip = peer.map_or([0; 16], |peer| octets(self.world.ip(peer)));
        let (partition, admits) = (PARTITION.into(), u16::from(admits).into());
        self.ask(card, &admin::StageRule { ip, partition, admits }).err()
    }

    fn commit(&mut self, card: CardId, commit: Commit) {
        self.run(card, &admin::CommitRules { commit: commit as u8 });
    }

    pub fn enforce(&mut self, card: CardId, rules: &[Rule]) {
        rules.iter().for_each(|&rule| assert_eq!(self.stage(card, rule), None));
        self.commit(card, Commit::Enforce);
    }

    /// Those sent, and those received.
    fn violations(&mut self, card: CardId, job: u32) -> (u64, u64) {
        let report = self.report(card, job);
        (report.violations_sent.get(), report.violations_received.get())
    }
}

fn members(build: Build, service: Service) -> (Rig, [usize; 3]) {
    let mut rig = Rig::new(build);
    let processes = [NEAR, FAR, THIRD].map(|card| rig.spawn(card, (1, 1), &[service]));
    processes.into_iter().for_each(|process| rig.keep_receiving(process, 0));
    (rig, processes)
}

fn limited_members_reach_only_the_full_one(build: Build) {
    for service in [Service::Rud, Service::Rod, Service::Rudi, Service::Srd] {
        let (mut rig, [near, far, full]) = members(build, service);
        for (card, rules) in [(NEAR, LIMITED), (FAR, LIMITED), (THIRD, FULL)] {
            rig.enforce(card, rules);
        }
        let pairs =
            [(near, far), (far, near), (near, full), (far, full), (full, near), (full, far)];
        for ((from, to), handle) in pairs.map(|(from, to)| ((from, to), rig.address(from, to, 0))) {
            let status = if from == full || to == full { Status::Ok } else { Status::Partitioned };
            for operation in [Operation::Send, Operation::Write, Operation::Read] {
                assert_eq!(rig.attempt(from, operation, handle), [status], "{service:?}");
            }
        }
        assert_eq!(
            [NEAR, FAR, THIRD].map(|card| rig.violations(card, 1)),
            [(3, 0), (3, 0), (0, 0)]
        );
        assert_eq!((rig.violations(NEAR, 2), rig.counters(NEAR).tx_partition_viol), ((0, 0), 3));
    }
}

#[test]
fn two_limited_members_cannot_reach_each_other_and_both_reach_a_full_one() {
    limited_members_reach_only_the_full_one(Build::Native);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn so_it_is_on_the_image() {
    limited_members_reach_only_the_full_one(Build::Image(256));
}

#[test]
fn a_receiver_refuses_a_sender_that_enforces_nothing_also_on_an_open_context() {
    for service in [Service::Rud, Service::Rod, Service::Rudi, Service::Srd, Service::Uud] {
        let (mut rig, [near, far, _]) = members(Build::Native, service);
        let (to, _) = (rig.address(near, far, 0), rig.address(far, near, 0));
        for _ in 0..3 {
            assert_eq!(rig.attempt(near, Operation::Send, to), [Status::Ok]);
        }
        rig.enforce(FAR, LIMITED);
        rig.processes[near].data.put(0, &[9u8; 64]);
        let (operations, status) = match service {
            Service::Uud => (&[Operation::Send][..], Status::Ok),
            _ => (
                &[Operation::Send, Operation::Write, Operation::Read][..],
                Status::RemoteEndpointGone,
            ),
        };
        for &operation in operations {
            assert_eq!(rig.attempt(near, operation, to), [status], "{service:?}");
        }
        let (count, counters) = (operations.len() as u64, rig.counters(FAR));
        assert_eq!(rig.violations(FAR, 1), (0, count));
        assert_eq!((counters.rx_partition_viol, counters.recv_wrs), (count, 3));
        assert_eq!([near, far].map(|it| rig.processes[it].data.get::<u8>(0)), [9, 1]);
    }
}

#[test]
fn a_reload_under_traffic_stops_only_what_it_bars() {
    let mut rig = Rig::new(Build::Native);
    let [stays, goes] = [(1, THIRD), (2, FAR)].map(|(job, card)| {
        let [from, to] = [NEAR, card].map(|card| rig.spawn(card, (job, 1), &[Service::Rud]));
        rig.stream((from, to), 0, Operation::Send, 64 << 10);
        from
    });
    for _ in 0..10 {
        rig.enforce(NEAR, &[(Some(FAR), true), (Some(THIRD), true)]);
        rig.enforce(NEAR, FULL);
        rig.pass(MILLISECOND / 20);
    }
    assert_eq!(rig.processes[goes].statuses, []);
    rig.enforce(NEAR, &[(None, true), (Some(FAR), false)]);
    rig.pass(MILLISECOND);
    let [staying, going] = rig.rates([stays, goes], MILLISECOND);
    assert!(staying > 90.0 && going == 0.0, "{staying} {going}");
    assert_eq!(rig.processes[stays].statuses, []);
    assert_eq!(rig.processes[goes].statuses, [Status::Partitioned; 16]);
    assert_eq!(rig.report(NEAR, 2).messages, 0);
}

#[test]
fn rules_that_do_not_fit_change_nothing_and_no_rules_bar_all() {
    let (mut rig, [near, far, _]) = members(Build::Native, Service::Rud);
    let to = rig.address(near, far, 0);
    rig.enforce(NEAR, FULL);
    for _ in 0..rig.limits(NEAR).partition_rules.get() {
        assert_eq!(rig.stage(NEAR, (Some(FAR), false)), None);
    }
    assert_eq!(rig.stage(NEAR, (None, false)), Some(AdminStatus::NoResources));
    rig.commit(NEAR, Commit::Discard);
    assert_eq!(rig.attempt(near, Operation::Send, to), [Status::Ok]);
    rig.enforce(NEAR, &[]);
    assert_eq!(rig.attempt(near, Operation::Send, to), [Status::Partitioned]);
    rig.commit(NEAR, Commit::AdmitAll);
    assert_eq!(rig.attempt(near, Operation::Send, to), [Status::Ok]);
}

#[test]
fn a_job_that_is_moved_to_another_partition_stops_retrying() {
    let mut rig = Rig::new(Build::Native);
    let [from, deaf] = [NEAR, FAR].map(|card| rig.spawn(card, (1, 1), &[Service::Rud]));
    let to = rig.address(from, deaf, 0);
    rig.enforce(NEAR, FULL);
    assert_eq!(rig.attempt(from, Operation::Send, to), []);
    let (job, contexts, partition) = (1.into(), 9.into(), (PARTITION + 1).into());
    rig.run(NEAR, &admin::SetJob { job, contexts, partition, reserved: 0.into() });
    rig.pass(MILLISECOND);
    assert_eq!(rig.processes[from].statuses, [Status::Partitioned]);
}
