use super::*;
use crate::Error;

#[test]
fn a_job_is_open_to_its_users_its_creator_and_root() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(3).user(7).user(8)).unwrap();
    for uid in [0, 7, 8, ADMIN] {
        policy.may_use(3, uid).unwrap();
    }
    assert_refused(policy.may_use(3, 9), "job 3 is not open to user 9");
    assert_refused(policy.may_use(4, 0), "there is no job 4");
    assert_refused(policy.create(JobSpec::new(3).user(9)), "job 3 exists");
    assert_refused(policy.may_use(3, 9), "not open");
    for id in [0, 0xFF_FFFF, 1 << 24] {
        assert_refused(policy.create(JobSpec::new(id)), "1 to 16777214");
    }
}

#[test]
fn a_tenant_changes_nothing_and_sees_nothing_of_others() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.load("Mine=1 : ALL ; Other=2 : ALL ;").unwrap();
    for (job, uid, cgroup) in [(1, 70_007, "/mine"), (2, 70_008, "/other")] {
        policy.create(JobSpec::new(job).user(uid)).unwrap();
        policy.admit(job, &client(uid, cgroup)).unwrap();
    }
    let mut tell = |order| policy.tell(&order, 70_007, Duration::ZERO);
    let seen = [Order::Jobs, Order::Limits, Order::Partitions].map(|it| tell(it).unwrap());
    let seen = Value::from_iter(seen).to_string();
    for [own, other] in
        [["/mine", "/other"], ["Mine", "Other"], ["job:1", "job:2"], ["70007", "70008"]]
    {
        assert!(seen.contains(own) && !seen.contains(other), "{seen}");
    }
    assert_refused(tell(Order::DestroyJob(1)), "user 70007 may not change");
    assert_refused(tell(set_limits("/", "* regions=max")), "may not change");
    assert_refused(policy.may_use(BROKERS_JOB, 70_007), "not open");
    policy.may_use(BROKERS_JOB, 0).unwrap();
}

#[test]
fn a_job_belongs_to_its_device_alone() {
    let host = Host::new();
    let (mut here, mut there) = (host.start(CARD), host.start("0000:04:00.0"));
    here.create(JobSpec::new(3).user(7)).unwrap();
    there.create(JobSpec::new(3).user(8)).unwrap();
    here.limit("job:3", "* hca_handle=0").unwrap();
    assert_refused(there.may_use(3, 7), "not open");
    here.order_at(0, Order::DestroyJob(3)).unwrap();
    there.may_use(3, 8).unwrap();
    there.admit(3, &client(8, "/")).unwrap();
}

#[test]
fn an_id_rests_also_across_a_restart_and_its_next_job_inherits_nothing() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(3).user(7).limits("hca_handle=0".parse().unwrap())).unwrap();
    policy.order_at(1000, Order::DestroyJob(3)).unwrap();
    assert_refused(policy.order_at(1000, Order::DestroyJob(3)), "there is no job 3");
    drop(policy);

    let mut policy = host.start(CARD);
    assert_refused(policy.order_at(1119, Order::CreateJob(JobSpec::new(3))), "wait 1 s");
    policy.order_at(1120, Order::CreateJob(JobSpec::new(3))).unwrap();
    assert_refused(policy.may_use(3, 7), "not open");
    policy.admit(3, &client(0, "/")).unwrap();
}

#[test]
fn a_clock_that_is_set_back_makes_a_rest_start_again_but_no_longer() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(3)).unwrap();
    policy.order_at(1_000_000, Order::DestroyJob(3)).unwrap();
    assert_refused(policy.order_at(5, Order::CreateJob(JobSpec::new(3))), "wait 120 s");
    policy.order_at(125, Order::CreateJob(JobSpec::new(3))).unwrap();
}

#[test]
fn what_the_device_refuses_is_undone_there_and_on_disk() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(1)).unwrap();
    let before = policy.everything();
    for order in [
        Order::CreateJob(JobSpec::new(2)),
        Order::LoadPartitions("A=1:ALL;".into()),
        set_limits("/", "* contexts=1 03:00.0 regions=1"),
    ] {
        let mut last_enforced = None;
        let mut enforce = |policy: &mut Policy| {
            let is_as_before = *last_enforced.insert(policy.everything() == before);
            if is_as_before { Ok(()) } else { Err(Error::Unsupported("no room".into())) }
        };
        assert_refused(policy.obey(order, ADMIN, Duration::ZERO, &mut enforce), "no room");
        assert_eq!(last_enforced, Some(true));
    }
    drop(policy);
    assert_eq!(host.start(CARD).everything(), before);
}
