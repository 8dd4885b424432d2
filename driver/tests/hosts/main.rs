//! The limits of real hosts, met on the real kernel.
//!
//! `cargo xtask test net` runs the tests in `in_namespace`, and `cargo xtask test guest` those in
//! `in_guest`.
#![cfg(feature = "sim")]
#![allow(unsafe_code)]

mod forks;
mod in_guest;
mod in_namespace;
mod process;
mod resources;
mod sockets;
mod stops;
mod traffic;

use std::fmt::Display;
use std::time::Duration;

use tempfile::TempDir;
use uenic::Device;
use uenic::broker::Broker;
use uenic::policy::{Admin, JobSpec, Settings};
use uenic::sim::{Fabric, Server};

const PATIENCE: Duration = Duration::from_secs(120);
const ANY_PORTS: &str = "udp:127.0.0.1:0";

/// Two simulated cards that any process can open by name.
struct Cards {
    names: [String; 2],
    brokers: Vec<Broker>,
    _servers: Vec<Server>,
    _folder: TempDir,
}

impl Cards {
    fn served() -> Self {
        let (fabric, folder) = Self::fabric();
        let sockets = [0, 1].map(|card| folder.path().join(format!("card{card}.sock")));
        Self {
            _servers: (0..2).map(|card| fabric.serve(card, &sockets[card]).unwrap()).collect(),
            names: sockets.map(|socket| format!("vfio-user:{}", socket.display())),
            brokers: Vec::new(),
            _folder: folder,
        }
    }

    fn brokered() -> Self {
        let (fabric, folder) = Self::fabric();
        let brokers = [0, 1].map(|card| {
            let folder = folder.path().join(card.to_string());
            let settings = Settings::new(folder.join("state.json"));
            let broker = Broker::start(fabric.open(card).unwrap(), &folder, &settings).unwrap();
            Admin::open(&broker.name()).unwrap().create_job(JobSpec::new(1)).unwrap();
            broker
        });
        let names = brokers.each_ref().map(Broker::name);
        Self { names, brokers: brokers.into(), _servers: Vec::new(), _folder: folder }
    }

    fn fabric() -> (Fabric, TempDir) {
        (Fabric::builder().cards(2).live().build().unwrap(), TempDir::new().unwrap())
    }
}

/// All that hinders a device, in words.
fn hindrances(device: &Device) -> String {
    device.info().hindrances.iter().map(|hindrance| format!("{hindrance}\n")).collect()
}

#[track_caller]
fn assert_says(message: impl Display, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not in: {message}");
}
