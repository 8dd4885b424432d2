//! A broker and its tenants in one process. `cargo xtask test sharing` has them as different users.
#![cfg(feature = "sim")]

mod bad_clients;
mod jobs;
#[path = "../loner/mod.rs"]
mod loner;
mod tenants;

use std::time::{Duration, Instant};

use tempfile::TempDir;
use uenic::broker::Broker;
use uenic::policy::{Admin, JobSpec, Settings};
use uenic::sim::Fabric;
use uenic::{Device, Options};

use self::loner::{Node, PATIENCE, assert_refused};

/// Card 0 of two has a broker, with jobs 1 and 2.
struct Host {
    broker: Broker,
    admin: Admin,
    folder: TempDir,
    fabric: Fabric,
}

impl Host {
    fn new() -> Self {
        let fabric = Fabric::builder().cards(2).live().build().unwrap();
        let host = Self::start(fabric, TempDir::new().unwrap());
        (1..=2).for_each(|job| host.admin.create_job(JobSpec::new(job)).unwrap());
        host
    }

    fn start(fabric: Fabric, folder: TempDir) -> Self {
        let options = Options::default().unreachable_after(Duration::from_secs(2));
        let settings = Settings::new(folder.path().join("state.json")).job_rest(Duration::ZERO);
        let device = fabric.open_with(0, &options).unwrap();
        let broker = Broker::start(device, folder.path(), &settings).unwrap();
        Self { admin: Admin::open(&broker.name()).unwrap(), broker, folder, fabric }
    }

    fn restart(self) -> Self {
        drop(self.broker);
        Self::start(self.fabric, self.folder)
    }

    fn open(&self, job: u32) -> uenic::Result<Device> {
        Device::open_with(&self.broker.name(), &Options::default().job(job))
    }

    fn tenant(&self, job: u32) -> Node {
        Node::new(self.open(job).unwrap())
    }
}

impl Node {
    #[track_caller]
    fn send_to_itself(&mut self) {
        self.post_receive();
        self.fill_receive();
    }
}

#[track_caller]
fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
