//! Updates and moves on the wall clock, while other threads and a broker's tenants go on posting.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use uenic::broker::Broker;
use uenic::manage::Manager;
use uenic::policy::{Admin, JobSpec, Settings};
use uenic::sim::Fabric;
use uenic::update::Activation;
use uenic::{Device, Event};

use crate::busy::{factory, kinds};
use crate::rig::image;
use crate::talk::Talk;

fn update(card: &Manager) {
    card.flash(&image(2), |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(card.activate(&Activation::default()).unwrap().version.major, 2);
    card.confirm().unwrap();
}

/// Updates these cards at once, each from a thread of its own.
fn update_under(talk: &mut Talk, cards: &[Manager]) {
    talk.exchange(10);
    thread::scope(|scope| {
        let updates: Vec<_> = cards.iter().map(|card| scope.spawn(|| update(card))).collect();
        talk.go_on_until(|| {
            thread::sleep(Duration::from_millis(1));
            updates.iter().all(|update| update.is_finished())
        });
    });
    talk.assert_unharmed();
}

#[test]
fn both_ends_are_updated_at_once_while_a_thread_posts_and_polls() {
    let fabric = factory().live().build().unwrap();
    let devices = [0, 1].map(|card| fabric.open(card).unwrap());
    let cards = devices.each_ref().map(Device::manager);
    let (config, longest_bytes) = &kinds()[3];
    update_under(&mut Talk::new(devices, config, *longest_bytes), &cards);
}

fn broker_on(fabric: &Fabric, folder: &TempDir) -> Broker {
    let settings = Settings::new(folder.path().join("state.json")).job_rest(Duration::ZERO);
    let broker = Broker::start(fabric.open(0).unwrap(), folder.path(), &settings).unwrap();
    Admin::open(&broker.name()).unwrap().create_job(JobSpec::new(1)).unwrap();
    broker
}

#[test]
fn a_tenant_goes_on_through_an_update_and_a_move_to_the_host() {
    let (fabric, folder) = (factory().live().build().unwrap(), TempDir::new().unwrap());
    let broker = broker_on(&fabric, &folder);
    let tenant = Device::open(&broker.name()).unwrap();
    let (config, longest_bytes) = &kinds()[1];
    let mut talk = Talk::new([tenant.clone(), fabric.open(1).unwrap()], config, *longest_bytes);
    update_under(&mut talk, &[Manager::open(&broker.name()).unwrap()]);
    assert_eq!(tenant.events(Duration::ZERO).unwrap(), [Event::Updated]);
    assert!(tenant.info().offload);

    fabric.crash_at_every_start(0, Some(Duration::ZERO));
    fabric.crash(0);
    talk.go_on_until(|| {
        tenant.events(Duration::from_millis(1)).unwrap().contains(&Event::MovedToHost)
    });
    talk.exchange(20);
    assert!(talk.settle().iter().all(|failure| failure.outcome_is_unknown()));
    for device in [tenant, Device::open(&broker.name()).unwrap()] {
        assert!(device.info().fallback_reason.unwrap().contains("recovery image"));
    }
    broker.check().unwrap();
}
