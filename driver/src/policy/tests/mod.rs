//! The policy, through the calls that a broker makes.

mod accounting;
mod jobs;
mod limit_lines;
mod partitions;
mod storage;

use std::path::PathBuf;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::Result;

const CARD: &str = "0000:03:00.0";
const ADMIN: u32 = 500;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn client(uid: u32, cgroup: &str) -> Credentials {
    Credentials { uid, pid: 4000 + uid, cgroup: cgroup.into() }
}

/// A folder of state files.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn settings(&self, card: &str) -> Settings {
        Settings::new(self.path(&format!("{card}.json")))
    }

    fn start(&self, card: &str) -> Policy {
        Policy::open(&self.settings(card), card).unwrap()
    }
}

impl Policy {
    fn order_at(&mut self, seconds: u64, order: Order) -> Result<Value> {
        self.obey(order, ADMIN, Duration::from_secs(seconds), &mut |_| Ok(()))
    }

    fn ask<T: DeserializeOwned>(&mut self, order: Order) -> T {
        serde_json::from_value(self.order_at(0, order).unwrap()).unwrap()
    }

    fn create(&mut self, job: JobSpec) -> Result<Value> {
        self.order_at(0, Order::CreateJob(job))
    }

    fn load(&mut self, text: &str) -> Result<Value> {
        self.order_at(0, Order::LoadPartitions(text.into()))
    }

    fn limit(&mut self, group: &str, text: &str) -> Result<Value> {
        self.order_at(0, set_limits(group, text))
    }

    fn group(&mut self, group: &str) -> GroupReport {
        let groups = self.ask::<LimitsReport>(Order::Limits).groups;
        groups.into_iter().find(|report| report.group.to_string() == group).expect(group)
    }

    /// Current, peak and refusals.
    fn meter(&mut self, group: &str, resource: Resource) -> [u64; 3] {
        let Meter { current, peak, refusals } = self.group(group).meters[&resource];
        [current, peak, refusals]
    }

    /// All that an administrator can see.
    fn everything(&mut self) -> [Value; 3] {
        [Order::Jobs, Order::Limits, Order::Partitions].map(|order| self.ask(order))
    }
}

fn set_limits(group: &str, text: &str) -> Order {
    let (group, alias) = (group.parse().unwrap(), "broker:/run/b".into());
    Order::SetLimits { group, text: text.into(), alias }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, saying: &str) {
    let text = result.err().expect("a refusal").to_string();
    assert!(text.contains(saying), "{text}");
}
