//! Finding a device's owner, and passing the device from one to the next.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, process, thread};

use tempfile::TempDir;
use uenic::manage::Manager;
use uenic::sim::Fabric;
use uenic::{Device, Error, Offload, Options};

use crate::{refusal, talk_to_itself};

pub fn kept_in(folder: &Path) -> String {
    format!("sim:{}", folder.display())
}

pub fn control_sockets(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.to_string_lossy().contains("/.uenic-control-")).collect()
}

#[track_caller]
fn assert_reaches(name: &str, device: &Device) {
    let before = device.counters().unwrap().send_wrs;
    let manager = Manager::open(name).unwrap();
    talk_to_itself(device, 2).unwrap();
    assert_eq!(manager.application().unwrap().pid, process::id());
    assert_eq!(manager.counters().unwrap().send_wrs, before + 2);
    assert_eq!(manager.info().unwrap().fallback_reason, device.info().fallback_reason);
    assert_eq!(manager.port().unwrap(), device.port().unwrap());
    let health = manager.health().unwrap();
    assert_eq!(health.retained().is_some(), manager.is_card());
    assert_eq!(health.host_retained().is_some(), !device.info().offload);
}

#[test]
fn the_owner_of_every_kind_of_device_is_found_however_its_name_is_spelled() {
    let root = TempDir::new().unwrap();
    // Too long for a socket's address.
    let deep = root.path().join("d".repeat(120));
    let device = Device::open(&kept_in(&deep)).unwrap();
    symlink(&deep, root.path().join("link")).unwrap();
    assert_reaches(&kept_in(&root.path().join("link/.")), &device);

    let fabric = Fabric::builder().cards(1).live().build().unwrap();
    let _server = fabric.serve(0, root.path().join("card")).unwrap();
    let name = |socket: &str| format!("vfio-user:{}", root.path().join(socket).display());
    let device = Device::open_with(&name("card"), &Options::default().offload(Offload::Off));
    symlink("card", root.path().join("alias")).unwrap();
    assert_reaches(&name("link/../alias"), &device.unwrap());

    let device = Device::open("udp:127.0.0.1:0").unwrap();
    assert_reaches(&device.info().name, &device);
}

#[test]
fn an_application_names_the_other_that_is_in_its_way() {
    let folder = TempDir::new().unwrap();
    let _first = Device::open(&kept_in(folder.path())).unwrap();
    let error =
        refusal(Device::open(&kept_in(folder.path())), &format!("process {}", process::id()));
    assert!(matches!(error, Error::InUse { .. }));
}

#[test]
fn a_device_closes_with_its_last_object_while_managers_keep_asking() {
    let (folder, is_over) = (TempDir::new().unwrap(), AtomicBool::new(false));
    let name = kept_in(folder.path());
    let ask = || {
        while !is_over.load(SeqCst) {
            if let Ok(Some(manager)) = Manager::attach(&name) {
                while manager.counters().is_ok() && !is_over.load(SeqCst) {}
            }
            thread::yield_now();
        }
    };
    let outcome = thread::scope(|scope| {
        scope.spawn(ask);
        let outcome = (0..10).try_for_each(|_| {
            let queue = Device::open(&name)?.completion_queue(1)?;
            // The queue alone keeps the device, and so its socket, open.
            Manager::attach(&name)?.ok_or("nobody serves")?.counters()?;
            drop(queue);
            fs::File::open(folder.path().join(".lock"))?.try_lock()?;
            Ok::<_, Box<dyn std::error::Error>>(())
        });
        is_over.store(true, SeqCst);
        outcome
    });
    outcome.unwrap();
    assert!(control_sockets(folder.path()).is_empty());
}

#[test]
fn managers_give_way_to_an_application_follow_it_and_take_the_card_back() {
    let folder = TempDir::new().unwrap();
    let name = kept_in(folder.path());
    let managers = [Manager::open(&name).unwrap(), Manager::open(&name).unwrap()];
    for round in 1..=2 {
        let device = Device::open(&name).unwrap();
        talk_to_itself(&device, 1).unwrap();
        for manager in &managers {
            assert_eq!(manager.counters().unwrap().send_wrs, round);
            assert!(manager.application().is_some());
        }
        drop(device);
        for manager in &managers {
            assert_eq!(manager.counters().unwrap().send_wrs, round);
            assert_eq!(manager.application(), None);
        }
    }
    // This one is the other's client by now.
    managers[1].selftest(|_| {}).unwrap();
    managers[0].health().unwrap();
}

#[test]
fn short_lived_managers_that_race_for_a_card_all_succeed() {
    let (folder, start) = (TempDir::new().unwrap(), Barrier::new(4));
    let race = || {
        start.wait();
        for _ in 0..5 {
            let manager = Manager::open(&kept_in(folder.path())).unwrap();
            manager.health().unwrap();
            assert!(manager.info().unwrap().offload);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(race))));
}
