use proptest::prelude::*;

use super::super::group::cgroup_in;
use super::super::ledger::Ledger;
use super::Resource::*;
use super::*;

#[test]
fn the_tightest_ancestor_refuses_and_says_who_it_is_and_what_it_holds() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.limit("/slurm", "03:00.0 hca_object=3").unwrap();
    policy.limit("/slurm/a", "03:00.0 hca_object=100").unwrap();
    let a = policy.admit(1, &client(7, "/slurm/a/step")).unwrap();
    let b = policy.admit(2, &client(8, "/slurm/b")).unwrap();
    let outsider = policy.admit(2, &client(8, "/slurmier")).unwrap();
    policy.charge(a, &[(Endpoints, 1)]).unwrap();
    policy.charge(b, &[(Regions, 1)]).unwrap();

    assert_refused(
        policy.charge(a, &[(PinnedBytes, 4096), (Regions, 1), (CompletionQueues, 1)]),
        "the limit hca_object=3 of group /slurm is in the way: it holds 2, and 2 more was asked",
    );
    assert_eq!(policy.meter("/slurm", HcaObject), [2, 2, 1]);
    assert_eq!(policy.meter("/slurm/a", HcaObject), [1, 1, 0]);
    assert_eq!(policy.meter("user:7", PinnedBytes), [0, 0, 0]);
    policy.charge(outsider, &[(Regions, 50)]).unwrap();
    policy.release(b);
    policy.charge(a, &[(Regions, 2)]).unwrap();
    policy.release(a);
    assert_eq!(policy.meter("/slurm", HcaObject), [0, 3, 1]);
    assert_eq!(policy.meter("/", HcaObject), [50, 53, 0]);
}

#[test]
fn each_key_limits_each_kind_of_group() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(3)).unwrap();
    let client = policy.admit(3, &client(7, "/a")).unwrap();
    for group in ["/", "/a", "user:7", "job:3"] {
        for key in [Endpoints, CompletionQueues, Regions, AddressHandles, PinnedBytes, DmaMappings]
        {
            policy.limit(group, &format!("{CARD} {key}=5")).unwrap();
            policy.charge(client, &[(key, 5)]).unwrap();
            assert_refused(
                policy.charge(client, &[(key, 1)]),
                &format!("{key}=5 of group {group} "),
            );
            policy.limit(group, &format!("{CARD} {key}=max")).unwrap();
            policy.charge(client, &[(key, 1)]).unwrap();
            policy.uncharge(client, &[(key, 6)]);
            assert_eq!(policy.meter(group, key), [0, 6, 1]);
        }
    }
}

#[test]
fn a_limit_below_present_use_frees_nothing_and_blocks_only_its_own_key() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    let [first, _] = [1, 2].map(|job| policy.admit(job, &client(7, "/")).unwrap());
    policy.limit("user:7", "* hca_handle=1").unwrap();
    policy.charge(first, &[(Regions, 1), (HcaHandle, 0)]).unwrap();
    assert_refused(policy.admit(1, &client(7, "/")), "hca_handle=1 of group user:7");
    assert_eq!(policy.meter("user:7", HcaHandle), [2, 2, 1]);
    assert_eq!(policy.ask::<JobsReport>(Order::Jobs).holders.len(), 2);
}

#[test]
fn a_rule_for_every_device_reaches_running_brokers_and_later_ones_and_each_counts_apart() {
    let host = Host::new();
    let (mut first, mut running) = (host.start(CARD), host.start("0000:04:00.0"));
    first.limit("/", &format!("* hca_handle=1 {CARD} hca_handle=9 endpoints=0")).unwrap();
    running.limit("user:7", "ALL regions=2").unwrap();
    let mut later = host.start("0000:05:00.0");
    for policy in [&mut first, &mut running, &mut later] {
        let admitted = policy.admit(1, &client(7, "/")).unwrap();
        assert_refused(policy.admit(1, &client(8, "/")), "hca_handle=1 of group / ");
        assert_refused(policy.charge(admitted, &[(Regions, 3)]), "regions=2 of group user:7");
        assert_eq!(policy.charge(admitted, &[(Endpoints, 1)]).is_err(), policy.device == CARD);
    }
}

#[test]
fn a_limit_on_contexts_is_split_among_the_jobs_in_the_group() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(1).limits("contexts=8".parse().unwrap())).unwrap();
    policy.limit("/a", "* contexts=10").unwrap();
    assert_eq!([1, 2].map(|job| policy.context_allowance(job)), [Some(8), None]);
    let clients = [1, 1, 2].map(|job| policy.admit(job, &client(7, "/a")).unwrap());
    assert_eq!([1, 2].map(|job| policy.context_allowance(job)), [Some(5), Some(5)]);

    policy.observe_contexts(1, 5, 2);
    policy.observe_contexts(2, 3, 0);
    assert_eq!(policy.meter("/a", Contexts), [8, 8, 2]);
    policy.release(clients[2]);
    assert_eq!(policy.context_allowance(1), Some(8));
    policy.observe_contexts(1, 8, 1);
    clients.into_iter().for_each(|client| policy.release(client));
    assert_eq!(policy.meter("job:1", Contexts), [0, 8, 1]);
    assert_eq!(policy.meter("/", Contexts), [0, 8, 0]);
}

#[test]
fn cgroups_that_come_and_go_leave_nothing_behind_however_deep() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    for name in 0..100 {
        let admitted = policy.admit(1, &client(name, &format!("/{name}").repeat(2000))).unwrap();
        assert_eq!(policy.ledger.groups().len(), 35);
        policy.release(admitted);
    }
    assert_eq!(Vec::from_iter(policy.ledger.groups()), [Group::root()]);
}

#[test]
fn a_process_is_in_its_rdma_cgroup_where_that_is_used_and_else_in_its_unified_one() {
    assert_eq!(cgroup_in("0::/a/b:c\n"), "/a/b:c");
    assert_eq!(cgroup_in("3:cpu:/x\n2:pids,rdma:/r\n0::/a\n"), "/r");
    assert_eq!(cgroup_in("2:rdma:/\n1:name=systemd:/x\n0::/a\n"), "/a");
    assert_eq!(cgroup_in(""), "/");
    assert_eq!(client(7, "/../a").groups(1), [Group::Job(1), Group::User(7), Group::root()]);
    assert!(Credentials::of_process(7, std::process::id()).unwrap().cgroup.starts_with('/'));
    assert_refused(Credentials::of_process(7, 0), "the cgroup of process 0");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_group_holds_the_sum_of_its_clients_and_never_more_than_its_limit(
        steps in prop::collection::vec((0..4_u8, 0..6_usize, 2..8_usize, 0..9_u64), 1..80),
    ) {
        let who = |slot: usize| client(slot as u32 % 2, ["/a", "/a/b", "/c"][slot % 3]);
        let job = |slot: usize| slot as u32 / 3;
        let limit_of = |group: &Group, _: Resource| Some(6 + 2 * group.to_string().len() as u64);
        let (mut ledger, mut slots) = (Ledger::default(), [None; 6]);
        for (step, slot, resource, amount) in steps {
            let id = *slots[slot].get_or_insert_with(|| ledger.enter(job(slot), &who(slot)));
            let amounts = [(Resource::ALL[resource], amount), (DmaMappings, 1)];
            match step {
                0 => ledger.leave(slots[slot].take().unwrap()),
                1 => ledger.uncharge(id, &amounts),
                _ => drop(ledger.charge(id, &amounts, &limit_of)),
            }
            for group in ledger.groups() {
                for resource in Resource::ALL {
                    let is_in = |it: &&Holder| client(it.user, &it.cgroup).groups(it.job).contains(&group);
                    let sum: u64 = ledger.holders().filter(is_in).filter_map(|it| it.held.get(&resource)).sum();
                    let meter = ledger.meter(&group, resource);
                    prop_assert_eq!(meter.current, sum);
                    prop_assert!(sum <= meter.peak && Some(meter.peak) <= limit_of(&group, resource));
                }
            }
        }
    }
}
