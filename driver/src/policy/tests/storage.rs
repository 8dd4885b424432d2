use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::super::rules::State;
use super::super::store::Store;
use super::*;
use crate::{JobKeys, samples};

/// Never change it: files like it are on users' disks.
const VERSION_1: &str = include_str!("../../../tests/samples/state-1.json");

impl Host {
    /// Whatever the umask, no other user can write to it.
    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
}

fn furnish(policy: &mut Policy) {
    policy.load("Storage=0x42 : 192.0.2.1=full, 2001:db8::2 ;").unwrap();
    let limits = "hca_handle=4 pinned_bytes=1G".parse().unwrap();
    policy.create(JobSpec::new(3).user(1000).limits(limits).partition("Storage")).unwrap();
    policy.create(JobSpec::new(4)).unwrap();
    policy.order_at(0, Order::DestroyJob(4)).unwrap();
    policy.limit("/slurm", "03:00.0 hca_object=2000").unwrap();
    policy.limit("user:1000", "03:00.0 contexts=16").unwrap();
}

#[test]
fn a_restart_and_a_file_of_version_1_both_give_back_what_was_ordered() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    let empty = policy.everything();
    furnish(&mut policy);
    let ordered = policy.everything();
    assert!(ordered.iter().zip(&empty).all(|(ordered, empty)| ordered != empty));
    drop(policy);
    assert_eq!(host.start(CARD).everything(), ordered);

    let other = Host::new();
    let file = other.path("0000:03:00.0.json");
    other.write("0000:03:00.0.json", VERSION_1);
    assert_eq!(other.start(CARD).everything(), ordered);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn files_of_version_1_give_back_keys_closed_partitions_and_the_limits_of_every_device() {
    let host = Host::new();
    host.write("0000:03:00.0.json", &samples::read("keyed-state-1.json"));
    host.write("every-device.json", &samples::read("every-device-1.json"));
    let mut policy = host.start(CARD);

    assert_eq!(policy.job(7).unwrap().keys, JobKeys::parse(samples::read("job-keys-1.txt")).ok());
    assert!(policy.job(7).unwrap().keys.is_some());
    assert_eq!(policy.partitions(), &Partitions::Closed);
    let limits = "hca_handle=1 hca_object=2 endpoints=3 completion_queues=4 regions=5 \
                  address_handles=6 pinned_bytes=7 dma_mappings=8 contexts=9";
    assert_eq!(policy.group("/").every_device, limits.parse().unwrap());
}

#[test]
fn a_newer_or_damaged_file_is_refused_by_name_and_left_as_it_is() {
    for name in ["0000:03:00.0.json", "every-device.json"] {
        for (text, saying) in [
            (
                r#"{"version": 2, "shape": []}"#,
                "its format has version 2, and this uenic reads version 1",
            ),
            (&VERSION_1[..100], "the broker's state is damaged at line "),
            (&VERSION_1.replace("hca_object", "hca_objekt"), "the broker's state is damaged"),
            ("", "the broker's state is damaged"),
        ] {
            let host = Host::new();
            host.write(name, text);
            assert_refused(Policy::open(&host.settings(CARD), CARD), &format!("{name}: {saying}"));
            assert_eq!(fs::read_to_string(host.path(name)).unwrap(), text);
        }
    }
}

#[test]
fn a_change_that_cannot_be_stored_is_not_made() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    let before = policy.everything();
    fs::create_dir(host.path("0000:03:00.0.json.new")).unwrap();
    assert_refused(policy.create(JobSpec::new(1)), "could not write");
    assert_refused(policy.limit("/", "* regions=1"), "could not write");
    assert_eq!(policy.everything(), before);

    // As a crash leaves it.
    fs::remove_dir(host.path("0000:03:00.0.json.new")).unwrap();
    fs::write(host.path("0000:03:00.0.json.new"), &VERSION_1[..100]).unwrap();
    drop(policy);
    assert_eq!(host.start(CARD).everything(), before);
}

#[test]
fn the_file_is_whole_at_every_moment() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(1)).unwrap();
    let (store, is_done) = (Store(host.path("0000:03:00.0.json")), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let created = (2..40).try_for_each(|id| policy.create(JobSpec::new(id)).map(drop));
            is_done.store(true, Relaxed);
            created
        });
        while !is_done.load(Relaxed) {
            assert!(store.load::<State>().unwrap().jobs.get(1).is_some());
        }
        writer.join().unwrap().unwrap();
    });
}

#[test]
fn a_file_that_another_user_can_write_is_not_believed() {
    for name in ["0000:03:00.0.json", "every-device.json"] {
        let host = Host::new();
        host.start(CARD).limit("/", "* regions=1").unwrap();
        let open_with = |mode| {
            fs::set_permissions(host.path(name), fs::Permissions::from_mode(mode)).unwrap();
            Policy::open(&host.settings(CARD), CARD)
        };
        assert_refused(open_with(0o602), "another user can write to this file");
        assert_refused(open_with(0o620), "another user can write to this file");
        assert!(open_with(0o644).is_ok());
    }
}

#[test]
fn a_file_with_what_no_order_could_have_made_is_refused() {
    let twice = r#""live": [{ "id": 3, "users": [0], "limits": {} },"#;
    for (right, wrong, saying) in [
        (r#""id": 3"#, r#""id": 0"#, "job 0, which is no job's id"),
        (r#""id": 3"#, r#""id": 16777215"#, "job 16777215, which is no job's id"),
        (r#""live": ["#, twice, "job 3, which is there twice"),
        (r#""key": 66"#, r#""key": 0"#, "partition 0, which is no partition's key"),
        (r#""key": 66"#, r#""key": 32834"#, "partition 32834, which is no partition's key"),
        (r#""key": 66"#, r#""key": 32767"#, "partition 32767, which is there twice"),
        ("192.0.2.1", "::ffff:192.0.2.1", "partition 66, whose port ::ffff:192.0.2.1 is not"),
    ] {
        let host = Host::new();
        host.write("0000:03:00.0.json", &VERSION_1.replace(right, wrong));
        assert_refused(Policy::open(&host.settings(CARD), CARD), &format!("damaged at {saying}"));
    }
}

#[test]
fn a_limit_stays_with_its_cgroup_across_a_restart_however_that_is_called() {
    for (typed, path) in [("/a /", "/a "), ("/sys/fs/cgroup/sys/fs/cgroup/a", "/sys/fs/cgroup/a")] {
        let host = Host::new();
        host.start(CARD).limit(typed, "03:00.0 regions=1").unwrap();
        assert_eq!(host.start(CARD).group(path).max(Resource::Regions), Some(1));
    }
}

#[test]
fn two_brokers_cannot_have_one_file() {
    let host = Host::new();
    let _first = host.start(CARD);
    assert_refused(Policy::open(&host.settings(CARD), "sim"), "another broker has this file");
}
